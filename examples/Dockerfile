# `few-shot serve` in a container. docs/serve.md has the commands that build and run it.
FROM python:3.12-slim AS build
COPY pyproject.toml setup.py README.md LICENSE NOTICE config.py prepare_omniglot.py /source/
COPY few_shot /source/few_shot
COPY pretrained /source/pretrained
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir "/source[cpu,serve,onnx]"

FROM python:3.12-slim
# Paddle needs OpenMP.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home few-shot && install --directory --owner few-shot /data
COPY --from=build /opt/venv /opt/venv
# The classifier, the downloaded weights and the compiled kernels all outlive the container.
ENV PATH=/opt/venv/bin:$PATH HF_HOME=/data/hub FEW_SHOT_CACHE=/data/cache
USER few-shot
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=5m CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
# Without FEW_SHOT_TOKEN it makes a token, and prints it in the container's log.
ENTRYPOINT ["few-shot", "serve", "--host", "0.0.0.0"]
CMD ["photos", "--save", "served.classifier"]
