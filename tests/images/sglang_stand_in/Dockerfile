# Stands in for SGLang's official image where that cannot be pulled or there is no GPU: real SGLang
# with no compiled kernels, in an environment laid out as that image's is. The context is tests/.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim
FROM ${BASE_IMAGE}
ENV PATH=/opt/sglang/bin:/root/.cargo/bin:$PATH
COPY images/sglang_stand_in/torch.txt /tmp/
RUN python3 -m venv /opt/sglang && pip install --no-cache-dir -r /tmp/torch.txt
COPY images/sglang_stand_in/requirements.txt /tmp/
RUN pip install --no-cache-dir -r /tmp/requirements.txt \
    && pip install --no-cache-dir --no-deps --no-compile sglang==1.0.1
COPY thinker/sglang_cpu/kernels /opt/kernels
ENV PYTHONPATH=/opt/kernels
