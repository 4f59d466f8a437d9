FROM python:3.11-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends sudo \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --shell /bin/bash student \
    && echo "student ALL=(root) NOPASSWD: ALL" > /etc/sudoers.d/student
# .venv is a volume, apart from the host's own. A cache on another disk would double its size.
ENV UV_NO_CACHE=1
