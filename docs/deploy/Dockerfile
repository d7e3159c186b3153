# From the top of a checkout: docker build --file docs/deploy/Dockerfile --tag tokendeck .
FROM python:3.15-slim

RUN --mount=target=/src,rw \
    pip install --no-cache-dir --constraint /src/constraints.txt '/src[postgresql]' \
    && useradd --system --create-home --home-dir /data tokendeck

USER tokendeck
ENV TOKENDECK_DATA_DIR=/data
VOLUME /data
EXPOSE 8000 8001

ENTRYPOINT ["tokendeck"]
CMD ["serve", "--host", "0.0.0.0", "--gateway-host", "0.0.0.0"]
