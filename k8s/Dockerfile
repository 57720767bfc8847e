# The pipeline's image. From the repository's root:  docker build -f k8s/Dockerfile -t dqn .
FROM python:3.14-slim-trixie

# The libraries first, so that a change to our code does not install them again.
# The lock file sets the versions, and the test tools in it stay out.
# For more extras:  --build-arg EXTRAS="dask gpu gcp s3"
ARG EXTRAS=dask
WORKDIR /src
COPY pyproject.toml requirements.lock ./
RUN pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode \
        --requirements pyproject.toml --group agents --constraints requirements.lock \
        $(for extra in $EXTRAS; do echo "--extra=$extra"; done)

# Dockerfile.dockerignore lets in the packages and nothing else.
COPY . .
RUN pip install --no-cache-dir --no-deps . && install -d -o 10001 -g 10001 /data

# In the cluster only /data and /tmp can be written. The user has no entry in /etc/passwd.
ENV DQN_HOME=/data HOME=/tmp USER=dqn NUMBA_CACHE_DIR=/tmp/numba PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["dqn"]
CMD ["--help"]
