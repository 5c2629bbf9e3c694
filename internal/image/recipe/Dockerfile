# Keep to what Docker's legacy builder and Podman both read: no heredocs, no RUN --mount.
# For mirrors, pass a BASE with its own apt sources and /etc/conda/.condarc.
ARG BASE=debian:bookworm-slim
ARG MICROMAMBA=mambaorg/micromamba:2

FROM ${MICROMAMBA} AS micromamba

FROM ${BASE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      bash build-essential ca-certificates curl fonts-noto-cjk git less \
      openssh-client poppler-data poppler-utils procps ripgrep \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/*

COPY --from=micromamba /bin/micromamba /usr/local/bin/micromamba

# matplotlib-base is matplotlib without Qt. pdf2image pulls in a second poppler,
# which would shadow Debian's and cannot find its own CJK character maps.
RUN export HOME=/tmp/mamba MAMBA_ROOT_PREFIX=/tmp/mamba/root \
 && mkdir "$HOME" \
 && create="micromamba create --yes --quiet --override-channels --channel conda-forge" \
 && $create --prefix /opt/conda \
      python=3.14 python-gil pip uv nodejs=24 bun=1.3 \
      pandas numpy scipy scikit-learn statsmodels matplotlib-base seaborn \
      openpyxl xlsxwriter xlrd python-docx python-pptx \
      pypdf pdfplumber reportlab pdf2image pypdfium2 pillow \
      pyarrow sympy mpmath httpx orjson tqdm pytz \
 && micromamba remove --yes --quiet --force --prefix /opt/conda poppler poppler-data \
 && $create --prefix /opt/node20 nodejs=20 \
 && ln -s /opt/node20/bin/node /usr/local/bin/node20 \
 && rm -rf "$HOME" \
 && chmod -R a+rX,go-w /opt/conda /opt/node20

# hutch runs no entrypoint or login shell, so this is the whole environment.
ENV PATH=/opt/conda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LANG=C.UTF-8 \
    MATPLOTLIBRC=/etc/matplotlibrc

# matplotlib takes each glyph from the first family that has it; the JP face also covers Chinese and Korean.
# Agents often run `bash -l`, and /etc/profile resets PATH.
RUN echo 'font.family: sans-serif, Noto Sans CJK JP' >"$MATPLOTLIBRC" \
 && echo 'PATH=/opt/conda/bin:$PATH' >/etc/profile.d/conda-path.sh

# Checked the way hutch runs commands: as a uid the image does not know, with an empty home.
COPY check.py /tmp/check.py
RUN install -d -o 4321 /tmp/home \
 && HOME=/tmp/home setpriv --reuid 4321 --regid 4321 --clear-groups python - </tmp/check.py \
 && rm -rf /tmp/home /tmp/check.py /tmp/node-compile-cache
