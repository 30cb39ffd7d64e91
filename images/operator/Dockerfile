# The operator.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim

# Up to the last stage, the three CPU images are the same, and share their layers.
FROM ${BASE_IMAGE} AS environment
ENV PATH=/opt/omnipipe/bin:$PATH HOME=/home/omnipipe USER=omnipipe PYTHONUNBUFFERED=1 \
    PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# The official image has no bytecode, and under a read-only root every start would compile it.
RUN python3 -m compileall -q -x '/(site-packages|tests?)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && python3 -m venv /opt/omnipipe \
    && install -d -m 1777 /home/omnipipe \
    && echo 'omnipipe:x:65532:65532::/home/omnipipe:/usr/sbin/nologin' >>/etc/passwd

FROM environment AS package
COPY images/build.txt /src/
RUN pip install --require-hashes -r /src/build.txt
COPY LICENSE README.md pyproject.toml /src/
COPY operator/src /src/operator/src
COPY runtime/src /src/runtime/src
RUN pip install --no-deps --no-build-isolation --no-warn-script-location --root /package /src

FROM environment
COPY images/operator/requirements.txt /opt/omnipipe/
RUN pip install --require-hashes --no-deps -r /opt/omnipipe/requirements.txt
USER 65532:65532
WORKDIR /home/omnipipe
CMD ["run"]
ENTRYPOINT ["omnipipe-operator"]
COPY --from=package /package /
