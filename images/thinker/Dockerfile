# The thinker for GPUs: SGLang's official image, at the release that pyproject.toml pins.
# It is built for CUDA 13, so nodes need NVIDIA's driver 580 or later.
ARG BASE_IMAGE=docker.io/lmsysorg/sglang:v1.0.1

FROM ${BASE_IMAGE} AS environment
USER 0
ENV HOME=/home/omnipipe USER=omnipipe PYTHONUNBUFFERED=1 SGLANG_RUST_BUILD_MODE=never \
    PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_BREAK_SYSTEM_PACKAGES=1
# The base is made for root: its PATH leads through /root.
RUN chmod a+x /root \
    && install -d -m 1777 /home/omnipipe \
    && echo 'omnipipe:x:65532:65532::/home/omnipipe:/usr/sbin/nologin' >>/etc/passwd
COPY images/thinker/compile_base.py /opt/omnipipe/
RUN python3 /opt/omnipipe/compile_base.py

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
COPY images/thinker/check_base.py /opt/omnipipe/
RUN python3 /opt/omnipipe/check_base.py /opt/omnipipe/requirements.txt
USER 65532:65532
WORKDIR /home/omnipipe
ENTRYPOINT ["omnipipe", "thinker"]
