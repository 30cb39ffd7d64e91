# Teaches Argo CD an OmniPipeline's health. Flux and other users of kstatus need nothing.
#   kubectl patch -n argocd configmap argocd-cm --patch-file examples/argocd-health.yaml
data:
  resource.customizations.health.omnipipe.dev_OmniPipeline: |
    if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the operator"}
    end
    local conditions = {}
    for _, condition in ipairs(obj.status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready = conditions.Ready or {}
    if (conditions.Stalled or {}).status == "True" then
      return {status = "Degraded", message = ready.message}
    end
    return {status = ready.status == "True" and "Healthy" or "Progressing", message = ready.message}
