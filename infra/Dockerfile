# A worker, the gateway or the CLI. The build context is the repository's root.
FROM python:3.11-slim-trixie AS build
COPY . /source
RUN python -m venv /opt/loopwright \
    && /opt/loopwright/bin/pip install --no-cache-dir -c /source/infra/constraints.txt "/source[mcp,postgres,scripts]"

FROM python:3.11-slim-trixie
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates git git-lfs openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 loopwright \
    && install -d -o loopwright -g loopwright -m 700 /var/lib/loopwright
COPY --from=build /opt/loopwright /opt/loopwright
# A link, because agents' commands get whatever is on PATH, and should not get our libraries.
RUN ln -s /opt/loopwright/bin/loopwright /usr/local/bin/loopwright

ENV LOOPWRIGHT_HOME=/var/lib/loopwright
# Unnamed, so that each container has a home of its own.
VOLUME /var/lib/loopwright
USER loopwright
WORKDIR /home/loopwright
ENTRYPOINT ["loopwright"]
CMD ["worker"]
