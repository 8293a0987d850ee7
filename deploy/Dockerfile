# The server, or with the command `worker`, a worker. See docs/deployment.md.
# Add what your projects' commands need, such as their compilers and dependencies.
FROM python:3.12-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git openssh-client tzdata \
    && rm -r /var/lib/apt/lists
COPY pyproject.toml README.md LICENSE /src/
COPY src /src/src
RUN pip install --no-cache-dir "/src[mcp,media,search,sso,temporal]" \
    && useradd --create-home treadle \
    && install --directory --owner treadle /project
USER treadle
WORKDIR /project
EXPOSE 8722
ENTRYPOINT ["treadle"]
CMD ["serve", "--host", "0.0.0.0"]
