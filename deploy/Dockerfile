# From the repository's root: docker build -f deploy/Dockerfile -t shadowlane .
ARG PYTHON=python:3.11-slim

FROM ${PYTHON} AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/shadowlane \
    && /opt/shadowlane/bin/pip install --no-cache-dir -c constraints.txt .

FROM ${PYTHON}
RUN groupadd --gid 10001 shadowlane \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /data shadowlane \
    && install -d -o 10001 -g 10001 /data
COPY --from=build /opt/shadowlane /opt/shadowlane
ENV PATH=/opt/shadowlane/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    SHADOWLANE_CONFIG=/etc/shadowlane/shadowlane.yaml
# A number, which is what Kubernetes needs to enforce runAsNonRoot.
USER 10001:10001
WORKDIR /data
EXPOSE 8080 8081 8090
ENTRYPOINT ["shadowlane"]
CMD ["up"]
