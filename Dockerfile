# A server for one exported file:
#   docker build -t classifier .
#   docker run -p 8000:8000 -e SIGHTSMITH_TOKEN -v "$PWD/model.onnx:/model.onnx:ro" classifier
FROM python:3.12-slim
COPY LICENSE /build/
COPY src /build/src
COPY runtime /build/runtime
RUN pip install --no-cache-dir "/build/runtime[serve]" && rm -r /build
USER nobody
EXPOSE 8000
CMD ["sightsmith", "serve", "/model.onnx", "--host", "0.0.0.0"]
