apiVersion: 1
providers:
  - name: shadowlane
    folder: Shadowlane
    type: file
    options:
      path: /etc/grafana/dashboards/shadowlane
