# With its defaults, nginx refuses a body over 1 MB, holds streams back, and gives up after 60 s.
# Set auth.apiKeySecretRef on the pipeline before you expose it.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: omni
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: 256m  # media.limits.maxBodyBytes
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    # An answer that is not streamed is silent through a cold start and its whole generation.
    nginx.ingress.kubernetes.io/proxy-read-timeout: "1800"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "1800"
spec:
  ingressClassName: nginx
  tls:
    - hosts: [omni.corp.example]
      secretName: omni-tls
  rules:
    - host: omni.corp.example
      http:
        paths:
          - path: /v1  # not /metrics
            pathType: Prefix
            backend:
              service:
                name: omni
                port: {name: http}
