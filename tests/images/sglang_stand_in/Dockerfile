# Stands in for SGLang's official image where that cannot be pulled or there is no GPU: real SGLang
# at the versions that its metadata allows, but on torch's CPU build and with no compiled kernels.
# Like that image, it has its environment in /opt and no bytecode.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim
FROM ${BASE_IMAGE}
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/sglang/bin:/root/.cargo/bin:$PATH PYTHONPATH=/opt/kernels
COPY images/thinker-cpu/torch.txt requirements/constraints.txt requirements/sglang-cpu.txt /tmp/
# SGLang imports torchvision and calls none of its compiled operators. They need the CUDA build of
# torch, which would triple the image, so the file that describes them to torch is emptied.
RUN export PIP_NO_CACHE_DIR=1 && python3 -m venv /opt/sglang \
    && { pip install --no-compile --no-deps --no-index -r /tmp/torch.txt 2>/dev/null \
        || pip install --no-compile --no-deps --index-url "$TORCH_INDEX" -r /tmp/torch.txt; } \
    && pip install --no-compile -c /tmp/constraints.txt -r /tmp/torch.txt -r /tmp/sglang-cpu.txt \
        torchvision==0.28.0 triton==3.8.0 \
    && pip install --no-compile -c /tmp/constraints.txt --no-deps sglang \
    && truncate --size=0 /opt/sglang/lib/*/site-packages/torchvision/_meta_registrations.py
COPY testbed/sglang_cpu/kernels /opt/kernels
