# Stands in for SGLang's official image where that cannot be pulled or there is no GPU: real SGLang
# with no compiled kernels, in an environment laid out as that image's is.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim
FROM ${BASE_IMAGE}
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/sglang/bin:/root/.cargo/bin:$PATH PYTHONPATH=/opt/kernels
COPY images/thinker-cpu/torch.txt tests/images/sglang_stand_in/requirements.txt /tmp/
# SGLang imports torchvision and calls none of its compiled operators. They need the CUDA build of
# torch, which would triple the image, so the file that describes them to torch is emptied.
RUN export PIP_NO_CACHE_DIR=1 && python3 -m venv /opt/sglang \
    && { pip install --no-deps --no-index -r /tmp/torch.txt 2>/dev/null \
        || pip install --no-deps --index-url "$TORCH_INDEX" -r /tmp/torch.txt; } \
    && pip install -r /tmp/torch.txt -r /tmp/requirements.txt \
    && pip install --no-deps --no-compile sglang==1.0.1 \
    && truncate --size=0 /opt/sglang/lib/*/site-packages/torchvision/_meta_registrations.py
COPY testbed/sglang_cpu/kernels /opt/kernels
