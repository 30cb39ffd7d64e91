# The thinker for GPUs: SGLang's official image, at the release that pyproject.toml pins.
ARG BASE_IMAGE=docker.io/lmsysorg/sglang:v1.0.1

FROM ${BASE_IMAGE} AS environment
USER 0
ENV HOME=/home/omnipipe USER=omnipipe PYTHONUNBUFFERED=1 SGLANG_RUST_BUILD_MODE=never \
    PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_BREAK_SYSTEM_PACKAGES=1
# The base is made for root: its PATH leads through /root, and SGLang is a checkout with no bytecode.
RUN chmod a+x /root \
    && install -d -m 1777 /home/omnipipe \
    && echo 'omnipipe:x:65532:65532::/home/omnipipe:/usr/sbin/nologin' >>/etc/passwd \
    && sglang=$(cd / && python3 -c 'import importlib.util as u; print(u.find_spec("sglang").origin)') \
    && python3 -m compileall -q -j 0 "${sglang%/*}/srt"

FROM environment AS package
COPY images/build.txt /src/
RUN python3 -m pip install --require-hashes --target /hatchling -r /src/build.txt
COPY LICENSE README.md pyproject.toml /src/
COPY operator/src /src/operator/src
COPY runtime/src /src/runtime/src
RUN PYTHONPATH=/hatchling python3 -m pip install --no-deps --no-build-isolation \
    --no-warn-script-location --root /package /src

FROM environment
COPY images/thinker/requirements.txt /opt/omnipipe/
RUN python3 -m pip install --require-hashes --no-deps -r /opt/omnipipe/requirements.txt
COPY --from=package /package /
# Fails the build if the base lacks a package of provided.txt, or has it too old.
RUN python3 -m pip install --dry-run --no-index --quiet 'omnipipe[thinker]'
USER 65532:65532
WORKDIR /home/omnipipe
ENTRYPOINT ["omnipipe", "thinker"]
