# The three images that need no GPU. Name one with --target; they share the first stage's layers.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim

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

FROM environment AS operator
COPY images/operator/requirements.txt /opt/omnipipe/
RUN pip install --require-hashes --no-deps -r /opt/omnipipe/requirements.txt
USER 65532:65532
WORKDIR /home/omnipipe
CMD ["run"]
ENTRYPOINT ["omnipipe-operator"]
COPY --from=package /package /

# The OpenAI API and media decoding, with no torch.
FROM environment AS preprocessor
COPY images/preprocessor/requirements.txt /opt/omnipipe/
RUN pip install --require-hashes --no-deps -r /opt/omnipipe/requirements.txt
USER 65532:65532
WORKDIR /home/omnipipe
ENTRYPOINT ["omnipipe", "preprocessor"]
COPY --from=package /package /

# The thinker on the transformers engine.
FROM environment AS thinker-cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY images/thinker-cpu/torch.txt /opt/omnipipe/
# A wheel that pip finds through its find-links setting saves the download.
RUN pip install --no-deps --no-index -r /opt/omnipipe/torch.txt 2>/dev/null \
    || pip install --no-deps --index-url "$TORCH_INDEX" -r /opt/omnipipe/torch.txt
COPY images/thinker-cpu/requirements.txt /opt/omnipipe/
RUN pip install --require-hashes --no-deps -r /opt/omnipipe/requirements.txt \
    && pip check
USER 65532:65532
WORKDIR /home/omnipipe
ENTRYPOINT ["omnipipe", "thinker"]
COPY --from=package /package /
