web: cutlayer web --host "${CUTLAYER_HOST:-0.0.0.0}" --port "$PORT"
worker: cutlayer worker
webhooks: cutlayer webhooks
