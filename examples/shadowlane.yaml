name: shop
primary: {url: "http://127.0.0.1:9001"}
candidate: {url: "http://127.0.0.1:9002"}
control: {url: "http://127.0.0.1:9003"}
mirror: {conversation: "header:X-Conversation-Id"}
tools:
  get_order: {kind: read}
  ask_billing: {kind: read}
  refund: {kind: write, critical: true}
