---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: metricsources.rheostat.dev
spec:
  group: rheostat.dev
  scope: Namespaced
  names:
    kind: MetricSource
    listKind: MetricSourceList
    plural: metricsources
    singular: metricsource
    shortNames:
    - msrc
    categories:
    - rheostat
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Targets
      type: integer
      jsonPath: .status.targets.total
    - name: Fresh
      type: integer
      jsonPath: .status.targets.fresh
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Measures something, such as a workload's pods or a queue, and names the numbers that policies
          read.
        type: object
        properties:
          apiVersion:
            type: string
            description: This is the API group and version.
          kind:
            type: string
            description: This is the kind of the resource.
          metadata:
            type: object
          spec:
            type: object
            properties:
              suspend:
                description: The policy does nothing while this is true.
                type: boolean
                default: false
              variables:
                description: These are named CEL expressions. Each is evaluated when it is first read as `variables.<name>`.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: Other expressions read the variable as `variables.<name>`.
                      type: string
                      maxLength: 63
                      pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                    expression:
                      description: This CEL expression gives the value. It may read the variables that are listed
                        before it.
                      x-kubernetes-int-or-string: true
                  required:
                  - name
                  - expression
                maxItems: 64
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              pods:
                description: Scrapes a Prometheus or OpenMetrics page from each pod. The default interval is 2s.
                type: object
                properties:
                  selector:
                    description: Selects the pods to scrape, in this namespace. A pod counts from the time that
                      it is first Ready.
                    type: object
                    properties:
                      matchLabels:
                        description: All of these labels must be present with these values.
                        type: object
                        maxProperties: 64
                        additionalProperties:
                          type: string
                          maxLength: 317
                      matchExpressions:
                        description: All of these requirements must hold.
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              description: This is the name of the label.
                              type: string
                              maxLength: 317
                            operator:
                              description: Says how the label relates to `values`.
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              description: The operators In and NotIn compare the label with these values.
                              type: array
                              items:
                                type: string
                                maxLength: 317
                              maxItems: 256
                          required:
                          - key
                          - operator
                          x-kubernetes-validations:
                          - fieldPath: .values
                            message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 64
                  port:
                    description: The port to scrape, as a number or as the name of a container's port.
                    x-kubernetes-int-or-string: true
                  path:
                    description: The path of the page, with a query if it needs one.
                    type: string
                    maxLength: 2048
                    pattern: ^/[!-~]*$
                    default: /metrics
                  scheme:
                    description: Whether to use TLS.
                    type: string
                    enum:
                    - http
                    - https
                    default: http
                  auth:
                    description: Credentials and TLS settings.
                    type: object
                    properties:
                      bearerToken:
                        description: 'The Secret key that holds a token, which HTTP sends as `Authorization: Bearer`.'
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      basic:
                        description: The user's name and password.
                        type: object
                        properties:
                          username:
                            description: The Secret key that holds the user's name. HTTP needs it. Other protocols
                              can take it from the URL, or do without.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          password:
                            description: The Secret key that holds the password.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                        required:
                        - password
                      oauth2:
                        description: 'Gets a token from an OAuth 2.0 server, and sends it as `Authorization: Bearer`.'
                        type: object
                        properties:
                          tokenUrl:
                            description: The token endpoint.
                            type: string
                            maxLength: 2048
                            pattern: ^https?://
                          clientId:
                            description: The client's ID.
                            type: string
                            maxLength: 1024
                            minLength: 1
                          clientIdFrom:
                            description: The Secret key that holds the client's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          clientSecret:
                            description: The Secret key that holds the client's secret.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          scopes:
                            description: The scopes to ask for.
                            type: array
                            items:
                              type: string
                              maxLength: 1024
                              minLength: 1
                            maxItems: 16
                          parameters:
                            description: More fields for the token request, such as `audience`.
                            type: object
                            maxProperties: 16
                            additionalProperties:
                              type: string
                              maxLength: 1024
                              minLength: 1
                        required:
                        - tokenUrl
                        - clientSecret
                        x-kubernetes-validations:
                        - message: give exactly one of clientId, clientIdFrom
                          rule: '[has(self.clientId), has(self.clientIdFrom)].filter(given, given).size() == 1'
                      aws:
                        description: Signs requests with AWS SigV4. Without keys it uses Rheostat's own identity,
                          if an administrator lends that to this namespace.
                        type: object
                        properties:
                          accessKeyId:
                            description: The Secret key that holds the access key's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          secretAccessKey:
                            description: The Secret key that holds the secret access key.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          sessionToken:
                            description: The Secret key that holds the session token of temporary keys.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          roleArn:
                            description: A role to assume first.
                            type: string
                            maxLength: 2048
                            pattern: ^arn:[-a-z]+:iam::\d+:role/[!-~]+$
                          region:
                            description: The region to sign for. The default is the provider's, or the one in the
                              URL's host.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                          service:
                            description: The service to sign for. The default for `prometheus` is aps.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                      headers:
                        description: Extra headers to send with each HTTP request.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              description: The header's name.
                              type: string
                              maxLength: 128
                              pattern: ^[-A-Za-z0-9_]+$
                            value:
                              description: The header's value, if it is not secret. A tenant's name is an example.
                              type: string
                              maxLength: 1024
                              pattern: ^[ -~]*$
                            valueFrom:
                              description: The Secret key that holds the header's value.
                              type: object
                              properties:
                                name:
                                  description: 'The name of a Secret in this namespace. The Secret must have the
                                    label rheostat.dev/use: "true".'
                                  type: string
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                key:
                                  description: The key in that Secret.
                                  type: string
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                              required:
                              - name
                              - key
                          required:
                          - name
                          x-kubernetes-validations:
                          - message: give exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].filter(given, given).size() == 1'
                        maxItems: 16
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      tls:
                        description: If true, a protocol other than HTTP uses TLS whatever its URL says. `ca`, `clientCertificate`
                          and `serverName` imply that.
                        type: boolean
                      ca:
                        description: The Secret key that holds the PEM certificates to trust. They replace the system's
                          certificates.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      clientCertificate:
                        description: The certificate to present to the server.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace that has the keys tls.crt and tls.key,
                              and the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        required:
                        - name
                      serverName:
                        description: The name to expect in the server's certificate. The default is the URL's host
                          or the pod's IP address.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: give bearerToken or basic, not both
                      rule: '!(has(self.bearerToken) && has(self.basic))'
                required:
                - selector
                - port
              prometheus:
                description: Queries a server that has Prometheus' HTTP API. The default interval is 15s.
                type: object
                properties:
                  url:
                    description: The server's address without /api/v1/query, such as http://prometheus.monitoring:9090.
                    type: string
                    maxLength: 2048
                    pattern: ^https?://
                  urlFrom:
                    description: The Secret key that holds the URL, which may then include credentials.
                    type: object
                    properties:
                      name:
                        description: 'The name of a Secret in this namespace. The Secret must have the label rheostat.dev/use:
                          "true".'
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      key:
                        description: The key in that Secret.
                        type: string
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                    required:
                    - name
                    - key
                  auth:
                    description: Credentials and TLS settings. They override those in the URL.
                    type: object
                    properties:
                      bearerToken:
                        description: 'The Secret key that holds a token, which HTTP sends as `Authorization: Bearer`.'
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      basic:
                        description: The user's name and password.
                        type: object
                        properties:
                          username:
                            description: The Secret key that holds the user's name. HTTP needs it. Other protocols
                              can take it from the URL, or do without.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          password:
                            description: The Secret key that holds the password.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                        required:
                        - password
                      oauth2:
                        description: 'Gets a token from an OAuth 2.0 server, and sends it as `Authorization: Bearer`.'
                        type: object
                        properties:
                          tokenUrl:
                            description: The token endpoint.
                            type: string
                            maxLength: 2048
                            pattern: ^https?://
                          clientId:
                            description: The client's ID.
                            type: string
                            maxLength: 1024
                            minLength: 1
                          clientIdFrom:
                            description: The Secret key that holds the client's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          clientSecret:
                            description: The Secret key that holds the client's secret.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          scopes:
                            description: The scopes to ask for.
                            type: array
                            items:
                              type: string
                              maxLength: 1024
                              minLength: 1
                            maxItems: 16
                          parameters:
                            description: More fields for the token request, such as `audience`.
                            type: object
                            maxProperties: 16
                            additionalProperties:
                              type: string
                              maxLength: 1024
                              minLength: 1
                        required:
                        - tokenUrl
                        - clientSecret
                        x-kubernetes-validations:
                        - message: give exactly one of clientId, clientIdFrom
                          rule: '[has(self.clientId), has(self.clientIdFrom)].filter(given, given).size() == 1'
                      aws:
                        description: Signs requests with AWS SigV4. Without keys it uses Rheostat's own identity,
                          if an administrator lends that to this namespace.
                        type: object
                        properties:
                          accessKeyId:
                            description: The Secret key that holds the access key's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          secretAccessKey:
                            description: The Secret key that holds the secret access key.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          sessionToken:
                            description: The Secret key that holds the session token of temporary keys.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          roleArn:
                            description: A role to assume first.
                            type: string
                            maxLength: 2048
                            pattern: ^arn:[-a-z]+:iam::\d+:role/[!-~]+$
                          region:
                            description: The region to sign for. The default is the provider's, or the one in the
                              URL's host.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                          service:
                            description: The service to sign for. The default for `prometheus` is aps.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                      headers:
                        description: Extra headers to send with each HTTP request.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              description: The header's name.
                              type: string
                              maxLength: 128
                              pattern: ^[-A-Za-z0-9_]+$
                            value:
                              description: The header's value, if it is not secret. A tenant's name is an example.
                              type: string
                              maxLength: 1024
                              pattern: ^[ -~]*$
                            valueFrom:
                              description: The Secret key that holds the header's value.
                              type: object
                              properties:
                                name:
                                  description: 'The name of a Secret in this namespace. The Secret must have the
                                    label rheostat.dev/use: "true".'
                                  type: string
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                key:
                                  description: The key in that Secret.
                                  type: string
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                              required:
                              - name
                              - key
                          required:
                          - name
                          x-kubernetes-validations:
                          - message: give exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].filter(given, given).size() == 1'
                        maxItems: 16
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      tls:
                        description: If true, a protocol other than HTTP uses TLS whatever its URL says. `ca`, `clientCertificate`
                          and `serverName` imply that.
                        type: boolean
                      ca:
                        description: The Secret key that holds the PEM certificates to trust. They replace the system's
                          certificates.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      clientCertificate:
                        description: The certificate to present to the server.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace that has the keys tls.crt and tls.key,
                              and the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        required:
                        - name
                      serverName:
                        description: The name to expect in the server's certificate. The default is the URL's host
                          or the pod's IP address.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: give bearerToken or basic, not both
                      rule: '!(has(self.bearerToken) && has(self.basic))'
                x-kubernetes-validations:
                - message: give exactly one of url, urlFrom
                  rule: '[has(self.url), has(self.urlFrom)].filter(given, given).size() == 1'
              http:
                description: Reads JSON from a URL, or a metrics page if the metrics have `series` or `histogram`.
                  The default interval is 2s.
                type: object
                properties:
                  url:
                    description: An address that answers a GET request with JSON or with a metrics page.
                    type: string
                    maxLength: 2048
                    pattern: ^https?://
                  urlFrom:
                    description: The Secret key that holds the URL, which may then include credentials.
                    type: object
                    properties:
                      name:
                        description: 'The name of a Secret in this namespace. The Secret must have the label rheostat.dev/use:
                          "true".'
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      key:
                        description: The key in that Secret.
                        type: string
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                    required:
                    - name
                    - key
                  auth:
                    description: Credentials and TLS settings. They override those in the URL.
                    type: object
                    properties:
                      bearerToken:
                        description: 'The Secret key that holds a token, which HTTP sends as `Authorization: Bearer`.'
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      basic:
                        description: The user's name and password.
                        type: object
                        properties:
                          username:
                            description: The Secret key that holds the user's name. HTTP needs it. Other protocols
                              can take it from the URL, or do without.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          password:
                            description: The Secret key that holds the password.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                        required:
                        - password
                      oauth2:
                        description: 'Gets a token from an OAuth 2.0 server, and sends it as `Authorization: Bearer`.'
                        type: object
                        properties:
                          tokenUrl:
                            description: The token endpoint.
                            type: string
                            maxLength: 2048
                            pattern: ^https?://
                          clientId:
                            description: The client's ID.
                            type: string
                            maxLength: 1024
                            minLength: 1
                          clientIdFrom:
                            description: The Secret key that holds the client's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          clientSecret:
                            description: The Secret key that holds the client's secret.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          scopes:
                            description: The scopes to ask for.
                            type: array
                            items:
                              type: string
                              maxLength: 1024
                              minLength: 1
                            maxItems: 16
                          parameters:
                            description: More fields for the token request, such as `audience`.
                            type: object
                            maxProperties: 16
                            additionalProperties:
                              type: string
                              maxLength: 1024
                              minLength: 1
                        required:
                        - tokenUrl
                        - clientSecret
                        x-kubernetes-validations:
                        - message: give exactly one of clientId, clientIdFrom
                          rule: '[has(self.clientId), has(self.clientIdFrom)].filter(given, given).size() == 1'
                      aws:
                        description: Signs requests with AWS SigV4. Without keys it uses Rheostat's own identity,
                          if an administrator lends that to this namespace.
                        type: object
                        properties:
                          accessKeyId:
                            description: The Secret key that holds the access key's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          secretAccessKey:
                            description: The Secret key that holds the secret access key.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          sessionToken:
                            description: The Secret key that holds the session token of temporary keys.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          roleArn:
                            description: A role to assume first.
                            type: string
                            maxLength: 2048
                            pattern: ^arn:[-a-z]+:iam::\d+:role/[!-~]+$
                          region:
                            description: The region to sign for. The default is the provider's, or the one in the
                              URL's host.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                          service:
                            description: The service to sign for. The default for `prometheus` is aps.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                      headers:
                        description: Extra headers to send with each HTTP request.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              description: The header's name.
                              type: string
                              maxLength: 128
                              pattern: ^[-A-Za-z0-9_]+$
                            value:
                              description: The header's value, if it is not secret. A tenant's name is an example.
                              type: string
                              maxLength: 1024
                              pattern: ^[ -~]*$
                            valueFrom:
                              description: The Secret key that holds the header's value.
                              type: object
                              properties:
                                name:
                                  description: 'The name of a Secret in this namespace. The Secret must have the
                                    label rheostat.dev/use: "true".'
                                  type: string
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                key:
                                  description: The key in that Secret.
                                  type: string
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                              required:
                              - name
                              - key
                          required:
                          - name
                          x-kubernetes-validations:
                          - message: give exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].filter(given, given).size() == 1'
                        maxItems: 16
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      tls:
                        description: If true, a protocol other than HTTP uses TLS whatever its URL says. `ca`, `clientCertificate`
                          and `serverName` imply that.
                        type: boolean
                      ca:
                        description: The Secret key that holds the PEM certificates to trust. They replace the system's
                          certificates.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      clientCertificate:
                        description: The certificate to present to the server.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace that has the keys tls.crt and tls.key,
                              and the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        required:
                        - name
                      serverName:
                        description: The name to expect in the server's certificate. The default is the URL's host
                          or the pod's IP address.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: give bearerToken or basic, not both
                      rule: '!(has(self.bearerToken) && has(self.basic))'
                x-kubernetes-validations:
                - message: give exactly one of url, urlFrom
                  rule: '[has(self.url), has(self.urlFrom)].filter(given, given).size() == 1'
              resources:
                description: Gives cpu and cpuRequest in cores, and memory and memoryRequest in bytes, from metrics.k8s.io.
                  The default interval is 15s.
                type: object
                properties:
                  selector:
                    description: Selects the pods to measure, in this namespace. A pod counts from the time that
                      it is first Ready.
                    type: object
                    properties:
                      matchLabels:
                        description: All of these labels must be present with these values.
                        type: object
                        maxProperties: 64
                        additionalProperties:
                          type: string
                          maxLength: 317
                      matchExpressions:
                        description: All of these requirements must hold.
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              description: This is the name of the label.
                              type: string
                              maxLength: 317
                            operator:
                              description: Says how the label relates to `values`.
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              description: The operators In and NotIn compare the label with these values.
                              type: array
                              items:
                                type: string
                                maxLength: 317
                              maxItems: 256
                          required:
                          - key
                          - operator
                          x-kubernetes-validations:
                          - fieldPath: .values
                            message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 64
                  container:
                    description: The name of the one container or sidecar to measure in each pod. By default all
                      are added up.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                required:
                - selector
              external:
                description: 'Reads external.metrics.k8s.io. It has no settings, so write `external: {}`. The default
                  interval is 15s.'
                type: object
                properties: {}
              customMetrics:
                description: Reads custom.metrics.k8s.io, for each selected pod or for one object. The default interval
                  is 15s.
                type: object
                properties:
                  selector:
                    description: Selects the pods to measure, in this namespace. A pod counts from the time that
                      it is first Ready.
                    type: object
                    properties:
                      matchLabels:
                        description: All of these labels must be present with these values.
                        type: object
                        maxProperties: 64
                        additionalProperties:
                          type: string
                          maxLength: 317
                      matchExpressions:
                        description: All of these requirements must hold.
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              description: This is the name of the label.
                              type: string
                              maxLength: 317
                            operator:
                              description: Says how the label relates to `values`.
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              description: The operators In and NotIn compare the label with these values.
                              type: array
                              items:
                                type: string
                                maxLength: 317
                              maxItems: 256
                          required:
                          - key
                          - operator
                          x-kubernetes-validations:
                          - fieldPath: .values
                            message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 64
                  object:
                    description: The object to measure, such as an Ingress or a Service.
                    type: object
                    properties:
                      apiVersion:
                        description: The object's API group and version. As in an HPA, only the group matters.
                        type: string
                        maxLength: 317
                        pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9][-a-z0-9]*$
                        default: v1
                      kind:
                        description: Any namespaced kind, or Namespace, which always means the source's own.
                        type: string
                        maxLength: 63
                        pattern: ^[A-Za-z][-A-Za-z0-9]*$
                      name:
                        description: The object's name, in the source's namespace.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    required:
                    - kind
                    - name
                x-kubernetes-validations:
                - message: give exactly one of selector, object
                  rule: '[has(self.selector), has(self.object)].filter(given, given).size() == 1'
              router:
                description: Gives waiting, inFlight, arrivals and late from Rheostat's routers, even while there
                  are no pods. The default interval is 1s.
                type: object
                properties:
                  dispatchPolicy:
                    description: The name of a DispatchPolicy for requests, in this namespace. Its requests are
                      measured.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  route:
                    description: The name of one of that DispatchPolicy's routes. By default, all its requests are
                      measured.
                    type: string
                    maxLength: 63
                    pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                  scalingWindow:
                    description: The name of a ScalingWindow with `wake`, in this namespace. Its connections are
                      measured.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  lateAfter:
                    description: A request that waits for longer than this counts as late.
                    type: string
                    maxLength: 32
                    pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                    x-kubernetes-validations:
                    - message: must be from 1ms to 1h
                      rule: duration(self) >= duration('1ms') && duration(self) <= duration('1h')
                    default: 1s
                x-kubernetes-validations:
                - message: give exactly one of dispatchPolicy, scalingWindow
                  rule: '[has(self.dispatchPolicy), has(self.scalingWindow)].filter(given, given).size() == 1'
                - fieldPath: .route
                  message: only a dispatchPolicy has routes
                  rule: '!has(self.route) || has(self.dispatchPolicy)'
              redis:
                description: Measures queues in Redis or Valkey. The default interval is 2s.
                type: object
                properties:
                  url:
                    description: The server, such as redis://redis.jobs:6379/0. The scheme rediss uses TLS.
                    type: string
                    maxLength: 2048
                    minLength: 1
                  urlFrom:
                    description: The Secret key that holds the URL, which may then include credentials.
                    type: object
                    properties:
                      name:
                        description: 'The name of a Secret in this namespace. The Secret must have the label rheostat.dev/use:
                          "true".'
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      key:
                        description: The key in that Secret.
                        type: string
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                    required:
                    - name
                    - key
                  auth:
                    description: Credentials and TLS settings. They override those in the URL.
                    type: object
                    properties:
                      bearerToken:
                        description: 'The Secret key that holds a token, which HTTP sends as `Authorization: Bearer`.'
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      basic:
                        description: The user's name and password.
                        type: object
                        properties:
                          username:
                            description: The Secret key that holds the user's name. HTTP needs it. Other protocols
                              can take it from the URL, or do without.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          password:
                            description: The Secret key that holds the password.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                        required:
                        - password
                      oauth2:
                        description: 'Gets a token from an OAuth 2.0 server, and sends it as `Authorization: Bearer`.'
                        type: object
                        properties:
                          tokenUrl:
                            description: The token endpoint.
                            type: string
                            maxLength: 2048
                            pattern: ^https?://
                          clientId:
                            description: The client's ID.
                            type: string
                            maxLength: 1024
                            minLength: 1
                          clientIdFrom:
                            description: The Secret key that holds the client's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          clientSecret:
                            description: The Secret key that holds the client's secret.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          scopes:
                            description: The scopes to ask for.
                            type: array
                            items:
                              type: string
                              maxLength: 1024
                              minLength: 1
                            maxItems: 16
                          parameters:
                            description: More fields for the token request, such as `audience`.
                            type: object
                            maxProperties: 16
                            additionalProperties:
                              type: string
                              maxLength: 1024
                              minLength: 1
                        required:
                        - tokenUrl
                        - clientSecret
                        x-kubernetes-validations:
                        - message: give exactly one of clientId, clientIdFrom
                          rule: '[has(self.clientId), has(self.clientIdFrom)].filter(given, given).size() == 1'
                      aws:
                        description: Signs requests with AWS SigV4. Without keys it uses Rheostat's own identity,
                          if an administrator lends that to this namespace.
                        type: object
                        properties:
                          accessKeyId:
                            description: The Secret key that holds the access key's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          secretAccessKey:
                            description: The Secret key that holds the secret access key.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          sessionToken:
                            description: The Secret key that holds the session token of temporary keys.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          roleArn:
                            description: A role to assume first.
                            type: string
                            maxLength: 2048
                            pattern: ^arn:[-a-z]+:iam::\d+:role/[!-~]+$
                          region:
                            description: The region to sign for. The default is the provider's, or the one in the
                              URL's host.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                          service:
                            description: The service to sign for. The default for `prometheus` is aps.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                      headers:
                        description: Extra headers to send with each HTTP request.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              description: The header's name.
                              type: string
                              maxLength: 128
                              pattern: ^[-A-Za-z0-9_]+$
                            value:
                              description: The header's value, if it is not secret. A tenant's name is an example.
                              type: string
                              maxLength: 1024
                              pattern: ^[ -~]*$
                            valueFrom:
                              description: The Secret key that holds the header's value.
                              type: object
                              properties:
                                name:
                                  description: 'The name of a Secret in this namespace. The Secret must have the
                                    label rheostat.dev/use: "true".'
                                  type: string
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                key:
                                  description: The key in that Secret.
                                  type: string
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                              required:
                              - name
                              - key
                          required:
                          - name
                          x-kubernetes-validations:
                          - message: give exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].filter(given, given).size() == 1'
                        maxItems: 16
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      tls:
                        description: If true, a protocol other than HTTP uses TLS whatever its URL says. `ca`, `clientCertificate`
                          and `serverName` imply that.
                        type: boolean
                      ca:
                        description: The Secret key that holds the PEM certificates to trust. They replace the system's
                          certificates.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      clientCertificate:
                        description: The certificate to present to the server.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace that has the keys tls.crt and tls.key,
                              and the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        required:
                        - name
                      serverName:
                        description: The name to expect in the server's certificate. The default is the URL's host
                          or the pod's IP address.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: give bearerToken or basic, not both
                      rule: '!(has(self.bearerToken) && has(self.basic))'
                  database:
                    description: The database's number. The default is the one in the URL, or else 0.
                    type: integer
                    exclusiveMaximum: true
                    minimum: 0
                    maximum: 2147483648
                x-kubernetes-validations:
                - message: give exactly one of url, urlFrom
                  rule: '[has(self.url), has(self.urlFrom)].filter(given, given).size() == 1'
              sqs:
                description: Measures queues in Amazon SQS. The default interval is 10s.
                type: object
                properties:
                  url:
                    description: The endpoint. The default is the region's public one.
                    type: string
                    maxLength: 2048
                    pattern: ^https?://
                  urlFrom:
                    description: The Secret key that holds the URL, which may then include credentials.
                    type: object
                    properties:
                      name:
                        description: 'The name of a Secret in this namespace. The Secret must have the label rheostat.dev/use:
                          "true".'
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      key:
                        description: The key in that Secret.
                        type: string
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                    required:
                    - name
                    - key
                  auth:
                    description: Credentials and TLS settings. They override those in the URL.
                    type: object
                    properties:
                      bearerToken:
                        description: 'The Secret key that holds a token, which HTTP sends as `Authorization: Bearer`.'
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      basic:
                        description: The user's name and password.
                        type: object
                        properties:
                          username:
                            description: The Secret key that holds the user's name. HTTP needs it. Other protocols
                              can take it from the URL, or do without.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          password:
                            description: The Secret key that holds the password.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                        required:
                        - password
                      oauth2:
                        description: 'Gets a token from an OAuth 2.0 server, and sends it as `Authorization: Bearer`.'
                        type: object
                        properties:
                          tokenUrl:
                            description: The token endpoint.
                            type: string
                            maxLength: 2048
                            pattern: ^https?://
                          clientId:
                            description: The client's ID.
                            type: string
                            maxLength: 1024
                            minLength: 1
                          clientIdFrom:
                            description: The Secret key that holds the client's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          clientSecret:
                            description: The Secret key that holds the client's secret.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          scopes:
                            description: The scopes to ask for.
                            type: array
                            items:
                              type: string
                              maxLength: 1024
                              minLength: 1
                            maxItems: 16
                          parameters:
                            description: More fields for the token request, such as `audience`.
                            type: object
                            maxProperties: 16
                            additionalProperties:
                              type: string
                              maxLength: 1024
                              minLength: 1
                        required:
                        - tokenUrl
                        - clientSecret
                        x-kubernetes-validations:
                        - message: give exactly one of clientId, clientIdFrom
                          rule: '[has(self.clientId), has(self.clientIdFrom)].filter(given, given).size() == 1'
                      aws:
                        description: Signs requests with AWS SigV4. Without keys it uses Rheostat's own identity,
                          if an administrator lends that to this namespace.
                        type: object
                        properties:
                          accessKeyId:
                            description: The Secret key that holds the access key's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          secretAccessKey:
                            description: The Secret key that holds the secret access key.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          sessionToken:
                            description: The Secret key that holds the session token of temporary keys.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          roleArn:
                            description: A role to assume first.
                            type: string
                            maxLength: 2048
                            pattern: ^arn:[-a-z]+:iam::\d+:role/[!-~]+$
                          region:
                            description: The region to sign for. The default is the provider's, or the one in the
                              URL's host.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                          service:
                            description: The service to sign for. The default for `prometheus` is aps.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                      headers:
                        description: Extra headers to send with each HTTP request.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              description: The header's name.
                              type: string
                              maxLength: 128
                              pattern: ^[-A-Za-z0-9_]+$
                            value:
                              description: The header's value, if it is not secret. A tenant's name is an example.
                              type: string
                              maxLength: 1024
                              pattern: ^[ -~]*$
                            valueFrom:
                              description: The Secret key that holds the header's value.
                              type: object
                              properties:
                                name:
                                  description: 'The name of a Secret in this namespace. The Secret must have the
                                    label rheostat.dev/use: "true".'
                                  type: string
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                key:
                                  description: The key in that Secret.
                                  type: string
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                              required:
                              - name
                              - key
                          required:
                          - name
                          x-kubernetes-validations:
                          - message: give exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].filter(given, given).size() == 1'
                        maxItems: 16
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      tls:
                        description: If true, a protocol other than HTTP uses TLS whatever its URL says. `ca`, `clientCertificate`
                          and `serverName` imply that.
                        type: boolean
                      ca:
                        description: The Secret key that holds the PEM certificates to trust. They replace the system's
                          certificates.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      clientCertificate:
                        description: The certificate to present to the server.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace that has the keys tls.crt and tls.key,
                              and the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        required:
                        - name
                      serverName:
                        description: The name to expect in the server's certificate. The default is the URL's host
                          or the pod's IP address.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: give bearerToken or basic, not both
                      rule: '!(has(self.bearerToken) && has(self.basic))'
                  region:
                    description: The queues' region, such as eu-west-1.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9][-a-z0-9]*$
                required:
                - region
                x-kubernetes-validations:
                - message: give url or urlFrom, not both
                  rule: '!(has(self.url) && has(self.urlFrom))'
              azureQueue:
                description: Measures queues in Azure Storage. `urlFrom` may also hold a connection string, or a
                  URL with a SAS. The default interval is 10s.
                type: object
                properties:
                  url:
                    description: The account's queue endpoint, such as https://myaccount.queue.core.windows.net.
                    type: string
                    maxLength: 2048
                    pattern: ^https?://
                  urlFrom:
                    description: The Secret key that holds the URL, which may then include credentials.
                    type: object
                    properties:
                      name:
                        description: 'The name of a Secret in this namespace. The Secret must have the label rheostat.dev/use:
                          "true".'
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      key:
                        description: The key in that Secret.
                        type: string
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                    required:
                    - name
                    - key
                  auth:
                    description: Credentials and TLS settings. They override those in the URL.
                    type: object
                    properties:
                      bearerToken:
                        description: 'The Secret key that holds a token, which HTTP sends as `Authorization: Bearer`.'
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      basic:
                        description: The user's name and password.
                        type: object
                        properties:
                          username:
                            description: The Secret key that holds the user's name. HTTP needs it. Other protocols
                              can take it from the URL, or do without.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          password:
                            description: The Secret key that holds the password.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                        required:
                        - password
                      oauth2:
                        description: 'Gets a token from an OAuth 2.0 server, and sends it as `Authorization: Bearer`.'
                        type: object
                        properties:
                          tokenUrl:
                            description: The token endpoint.
                            type: string
                            maxLength: 2048
                            pattern: ^https?://
                          clientId:
                            description: The client's ID.
                            type: string
                            maxLength: 1024
                            minLength: 1
                          clientIdFrom:
                            description: The Secret key that holds the client's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          clientSecret:
                            description: The Secret key that holds the client's secret.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          scopes:
                            description: The scopes to ask for.
                            type: array
                            items:
                              type: string
                              maxLength: 1024
                              minLength: 1
                            maxItems: 16
                          parameters:
                            description: More fields for the token request, such as `audience`.
                            type: object
                            maxProperties: 16
                            additionalProperties:
                              type: string
                              maxLength: 1024
                              minLength: 1
                        required:
                        - tokenUrl
                        - clientSecret
                        x-kubernetes-validations:
                        - message: give exactly one of clientId, clientIdFrom
                          rule: '[has(self.clientId), has(self.clientIdFrom)].filter(given, given).size() == 1'
                      aws:
                        description: Signs requests with AWS SigV4. Without keys it uses Rheostat's own identity,
                          if an administrator lends that to this namespace.
                        type: object
                        properties:
                          accessKeyId:
                            description: The Secret key that holds the access key's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          secretAccessKey:
                            description: The Secret key that holds the secret access key.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          sessionToken:
                            description: The Secret key that holds the session token of temporary keys.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          roleArn:
                            description: A role to assume first.
                            type: string
                            maxLength: 2048
                            pattern: ^arn:[-a-z]+:iam::\d+:role/[!-~]+$
                          region:
                            description: The region to sign for. The default is the provider's, or the one in the
                              URL's host.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                          service:
                            description: The service to sign for. The default for `prometheus` is aps.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                      headers:
                        description: Extra headers to send with each HTTP request.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              description: The header's name.
                              type: string
                              maxLength: 128
                              pattern: ^[-A-Za-z0-9_]+$
                            value:
                              description: The header's value, if it is not secret. A tenant's name is an example.
                              type: string
                              maxLength: 1024
                              pattern: ^[ -~]*$
                            valueFrom:
                              description: The Secret key that holds the header's value.
                              type: object
                              properties:
                                name:
                                  description: 'The name of a Secret in this namespace. The Secret must have the
                                    label rheostat.dev/use: "true".'
                                  type: string
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                key:
                                  description: The key in that Secret.
                                  type: string
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                              required:
                              - name
                              - key
                          required:
                          - name
                          x-kubernetes-validations:
                          - message: give exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].filter(given, given).size() == 1'
                        maxItems: 16
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      tls:
                        description: If true, a protocol other than HTTP uses TLS whatever its URL says. `ca`, `clientCertificate`
                          and `serverName` imply that.
                        type: boolean
                      ca:
                        description: The Secret key that holds the PEM certificates to trust. They replace the system's
                          certificates.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      clientCertificate:
                        description: The certificate to present to the server.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace that has the keys tls.crt and tls.key,
                              and the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        required:
                        - name
                      serverName:
                        description: The name to expect in the server's certificate. The default is the URL's host
                          or the pod's IP address.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: give bearerToken or basic, not both
                      rule: '!(has(self.bearerToken) && has(self.basic))'
                x-kubernetes-validations:
                - message: give exactly one of url, urlFrom
                  rule: '[has(self.url), has(self.urlFrom)].filter(given, given).size() == 1'
              custom:
                description: Runs a provider of your own, which is installed in Rheostat's image. The default interval
                  is 15s.
                type: object
                properties:
                  name:
                    description: The provider's name in the entry-point group `rheostat.providers`.
                    type: string
                    maxLength: 63
                    pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                  config:
                    description: The provider's own settings, which are checked against its JSON Schema when the
                      source starts.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  secrets:
                    description: The Secret keys whose values the provider is given, under names that it defines.
                    type: object
                    maxProperties: 16
                    additionalProperties:
                      type: object
                      properties:
                        name:
                          description: 'The name of a Secret in this namespace. The Secret must have the label rheostat.dev/use:
                            "true".'
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        key:
                          description: The key in that Secret.
                          type: string
                          maxLength: 253
                          pattern: ^[-._a-zA-Z0-9]+$
                      required:
                      - name
                      - key
                required:
                - name
              postgres:
                description: Runs read-only queries in PostgreSQL. The default interval is 5s.
                type: object
                properties:
                  url:
                    description: The user, server and database, such as postgresql://reader@db.jobs:5432/jobs?sslmode=require.
                    type: string
                    maxLength: 2048
                    minLength: 1
                  urlFrom:
                    description: The Secret key that holds the URL, which may then include credentials.
                    type: object
                    properties:
                      name:
                        description: 'The name of a Secret in this namespace. The Secret must have the label rheostat.dev/use:
                          "true".'
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      key:
                        description: The key in that Secret.
                        type: string
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                    required:
                    - name
                    - key
                  auth:
                    description: Credentials and TLS settings. They override those in the URL.
                    type: object
                    properties:
                      bearerToken:
                        description: 'The Secret key that holds a token, which HTTP sends as `Authorization: Bearer`.'
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      basic:
                        description: The user's name and password.
                        type: object
                        properties:
                          username:
                            description: The Secret key that holds the user's name. HTTP needs it. Other protocols
                              can take it from the URL, or do without.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          password:
                            description: The Secret key that holds the password.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                        required:
                        - password
                      oauth2:
                        description: 'Gets a token from an OAuth 2.0 server, and sends it as `Authorization: Bearer`.'
                        type: object
                        properties:
                          tokenUrl:
                            description: The token endpoint.
                            type: string
                            maxLength: 2048
                            pattern: ^https?://
                          clientId:
                            description: The client's ID.
                            type: string
                            maxLength: 1024
                            minLength: 1
                          clientIdFrom:
                            description: The Secret key that holds the client's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          clientSecret:
                            description: The Secret key that holds the client's secret.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          scopes:
                            description: The scopes to ask for.
                            type: array
                            items:
                              type: string
                              maxLength: 1024
                              minLength: 1
                            maxItems: 16
                          parameters:
                            description: More fields for the token request, such as `audience`.
                            type: object
                            maxProperties: 16
                            additionalProperties:
                              type: string
                              maxLength: 1024
                              minLength: 1
                        required:
                        - tokenUrl
                        - clientSecret
                        x-kubernetes-validations:
                        - message: give exactly one of clientId, clientIdFrom
                          rule: '[has(self.clientId), has(self.clientIdFrom)].filter(given, given).size() == 1'
                      aws:
                        description: Signs requests with AWS SigV4. Without keys it uses Rheostat's own identity,
                          if an administrator lends that to this namespace.
                        type: object
                        properties:
                          accessKeyId:
                            description: The Secret key that holds the access key's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          secretAccessKey:
                            description: The Secret key that holds the secret access key.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          sessionToken:
                            description: The Secret key that holds the session token of temporary keys.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          roleArn:
                            description: A role to assume first.
                            type: string
                            maxLength: 2048
                            pattern: ^arn:[-a-z]+:iam::\d+:role/[!-~]+$
                          region:
                            description: The region to sign for. The default is the provider's, or the one in the
                              URL's host.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                          service:
                            description: The service to sign for. The default for `prometheus` is aps.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                      headers:
                        description: Extra headers to send with each HTTP request.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              description: The header's name.
                              type: string
                              maxLength: 128
                              pattern: ^[-A-Za-z0-9_]+$
                            value:
                              description: The header's value, if it is not secret. A tenant's name is an example.
                              type: string
                              maxLength: 1024
                              pattern: ^[ -~]*$
                            valueFrom:
                              description: The Secret key that holds the header's value.
                              type: object
                              properties:
                                name:
                                  description: 'The name of a Secret in this namespace. The Secret must have the
                                    label rheostat.dev/use: "true".'
                                  type: string
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                key:
                                  description: The key in that Secret.
                                  type: string
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                              required:
                              - name
                              - key
                          required:
                          - name
                          x-kubernetes-validations:
                          - message: give exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].filter(given, given).size() == 1'
                        maxItems: 16
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      tls:
                        description: If true, a protocol other than HTTP uses TLS whatever its URL says. `ca`, `clientCertificate`
                          and `serverName` imply that.
                        type: boolean
                      ca:
                        description: The Secret key that holds the PEM certificates to trust. They replace the system's
                          certificates.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      clientCertificate:
                        description: The certificate to present to the server.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace that has the keys tls.crt and tls.key,
                              and the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        required:
                        - name
                      serverName:
                        description: The name to expect in the server's certificate. The default is the URL's host
                          or the pod's IP address.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: give bearerToken or basic, not both
                      rule: '!(has(self.bearerToken) && has(self.basic))'
                x-kubernetes-validations:
                - message: give exactly one of url, urlFrom
                  rule: '[has(self.url), has(self.urlFrom)].filter(given, given).size() == 1'
              rabbitmq:
                description: Measures queues in RabbitMQ over AMQP 0-9-1. The default interval is 2s.
                type: object
                properties:
                  url:
                    description: The server, such as amqp://reader@rabbitmq.jobs:5672/vhost. The scheme amqps uses
                      TLS.
                    type: string
                    maxLength: 2048
                    minLength: 1
                  urlFrom:
                    description: The Secret key that holds the URL, which may then include credentials.
                    type: object
                    properties:
                      name:
                        description: 'The name of a Secret in this namespace. The Secret must have the label rheostat.dev/use:
                          "true".'
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      key:
                        description: The key in that Secret.
                        type: string
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                    required:
                    - name
                    - key
                  auth:
                    description: Credentials and TLS settings. They override those in the URL.
                    type: object
                    properties:
                      bearerToken:
                        description: 'The Secret key that holds a token, which HTTP sends as `Authorization: Bearer`.'
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      basic:
                        description: The user's name and password.
                        type: object
                        properties:
                          username:
                            description: The Secret key that holds the user's name. HTTP needs it. Other protocols
                              can take it from the URL, or do without.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          password:
                            description: The Secret key that holds the password.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                        required:
                        - password
                      oauth2:
                        description: 'Gets a token from an OAuth 2.0 server, and sends it as `Authorization: Bearer`.'
                        type: object
                        properties:
                          tokenUrl:
                            description: The token endpoint.
                            type: string
                            maxLength: 2048
                            pattern: ^https?://
                          clientId:
                            description: The client's ID.
                            type: string
                            maxLength: 1024
                            minLength: 1
                          clientIdFrom:
                            description: The Secret key that holds the client's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          clientSecret:
                            description: The Secret key that holds the client's secret.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          scopes:
                            description: The scopes to ask for.
                            type: array
                            items:
                              type: string
                              maxLength: 1024
                              minLength: 1
                            maxItems: 16
                          parameters:
                            description: More fields for the token request, such as `audience`.
                            type: object
                            maxProperties: 16
                            additionalProperties:
                              type: string
                              maxLength: 1024
                              minLength: 1
                        required:
                        - tokenUrl
                        - clientSecret
                        x-kubernetes-validations:
                        - message: give exactly one of clientId, clientIdFrom
                          rule: '[has(self.clientId), has(self.clientIdFrom)].filter(given, given).size() == 1'
                      aws:
                        description: Signs requests with AWS SigV4. Without keys it uses Rheostat's own identity,
                          if an administrator lends that to this namespace.
                        type: object
                        properties:
                          accessKeyId:
                            description: The Secret key that holds the access key's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          secretAccessKey:
                            description: The Secret key that holds the secret access key.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          sessionToken:
                            description: The Secret key that holds the session token of temporary keys.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          roleArn:
                            description: A role to assume first.
                            type: string
                            maxLength: 2048
                            pattern: ^arn:[-a-z]+:iam::\d+:role/[!-~]+$
                          region:
                            description: The region to sign for. The default is the provider's, or the one in the
                              URL's host.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                          service:
                            description: The service to sign for. The default for `prometheus` is aps.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                      headers:
                        description: Extra headers to send with each HTTP request.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              description: The header's name.
                              type: string
                              maxLength: 128
                              pattern: ^[-A-Za-z0-9_]+$
                            value:
                              description: The header's value, if it is not secret. A tenant's name is an example.
                              type: string
                              maxLength: 1024
                              pattern: ^[ -~]*$
                            valueFrom:
                              description: The Secret key that holds the header's value.
                              type: object
                              properties:
                                name:
                                  description: 'The name of a Secret in this namespace. The Secret must have the
                                    label rheostat.dev/use: "true".'
                                  type: string
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                key:
                                  description: The key in that Secret.
                                  type: string
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                              required:
                              - name
                              - key
                          required:
                          - name
                          x-kubernetes-validations:
                          - message: give exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].filter(given, given).size() == 1'
                        maxItems: 16
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      tls:
                        description: If true, a protocol other than HTTP uses TLS whatever its URL says. `ca`, `clientCertificate`
                          and `serverName` imply that.
                        type: boolean
                      ca:
                        description: The Secret key that holds the PEM certificates to trust. They replace the system's
                          certificates.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      clientCertificate:
                        description: The certificate to present to the server.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace that has the keys tls.crt and tls.key,
                              and the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        required:
                        - name
                      serverName:
                        description: The name to expect in the server's certificate. The default is the URL's host
                          or the pod's IP address.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: give bearerToken or basic, not both
                      rule: '!(has(self.bearerToken) && has(self.basic))'
                  vhost:
                    description: The virtual host. The default is the one in the URL, or else /.
                    type: string
                    maxLength: 255
                    minLength: 1
                x-kubernetes-validations:
                - message: give exactly one of url, urlFrom
                  rule: '[has(self.url), has(self.urlFrom)].filter(given, given).size() == 1'
              nats:
                description: Measures the consumers of NATS JetStream. The default interval is 2s.
                type: object
                properties:
                  url:
                    description: The server's client port, such as nats://nats.jobs:4222. The scheme tls demands
                      TLS.
                    type: string
                    maxLength: 2048
                    minLength: 1
                  urlFrom:
                    description: The Secret key that holds the URL, which may then include credentials.
                    type: object
                    properties:
                      name:
                        description: 'The name of a Secret in this namespace. The Secret must have the label rheostat.dev/use:
                          "true".'
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      key:
                        description: The key in that Secret.
                        type: string
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                    required:
                    - name
                    - key
                  auth:
                    description: Credentials and TLS settings. They override those in the URL.
                    type: object
                    properties:
                      bearerToken:
                        description: 'The Secret key that holds a token, which HTTP sends as `Authorization: Bearer`.'
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      basic:
                        description: The user's name and password.
                        type: object
                        properties:
                          username:
                            description: The Secret key that holds the user's name. HTTP needs it. Other protocols
                              can take it from the URL, or do without.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          password:
                            description: The Secret key that holds the password.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                        required:
                        - password
                      oauth2:
                        description: 'Gets a token from an OAuth 2.0 server, and sends it as `Authorization: Bearer`.'
                        type: object
                        properties:
                          tokenUrl:
                            description: The token endpoint.
                            type: string
                            maxLength: 2048
                            pattern: ^https?://
                          clientId:
                            description: The client's ID.
                            type: string
                            maxLength: 1024
                            minLength: 1
                          clientIdFrom:
                            description: The Secret key that holds the client's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          clientSecret:
                            description: The Secret key that holds the client's secret.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          scopes:
                            description: The scopes to ask for.
                            type: array
                            items:
                              type: string
                              maxLength: 1024
                              minLength: 1
                            maxItems: 16
                          parameters:
                            description: More fields for the token request, such as `audience`.
                            type: object
                            maxProperties: 16
                            additionalProperties:
                              type: string
                              maxLength: 1024
                              minLength: 1
                        required:
                        - tokenUrl
                        - clientSecret
                        x-kubernetes-validations:
                        - message: give exactly one of clientId, clientIdFrom
                          rule: '[has(self.clientId), has(self.clientIdFrom)].filter(given, given).size() == 1'
                      aws:
                        description: Signs requests with AWS SigV4. Without keys it uses Rheostat's own identity,
                          if an administrator lends that to this namespace.
                        type: object
                        properties:
                          accessKeyId:
                            description: The Secret key that holds the access key's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          secretAccessKey:
                            description: The Secret key that holds the secret access key.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          sessionToken:
                            description: The Secret key that holds the session token of temporary keys.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          roleArn:
                            description: A role to assume first.
                            type: string
                            maxLength: 2048
                            pattern: ^arn:[-a-z]+:iam::\d+:role/[!-~]+$
                          region:
                            description: The region to sign for. The default is the provider's, or the one in the
                              URL's host.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                          service:
                            description: The service to sign for. The default for `prometheus` is aps.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                      headers:
                        description: Extra headers to send with each HTTP request.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              description: The header's name.
                              type: string
                              maxLength: 128
                              pattern: ^[-A-Za-z0-9_]+$
                            value:
                              description: The header's value, if it is not secret. A tenant's name is an example.
                              type: string
                              maxLength: 1024
                              pattern: ^[ -~]*$
                            valueFrom:
                              description: The Secret key that holds the header's value.
                              type: object
                              properties:
                                name:
                                  description: 'The name of a Secret in this namespace. The Secret must have the
                                    label rheostat.dev/use: "true".'
                                  type: string
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                key:
                                  description: The key in that Secret.
                                  type: string
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                              required:
                              - name
                              - key
                          required:
                          - name
                          x-kubernetes-validations:
                          - message: give exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].filter(given, given).size() == 1'
                        maxItems: 16
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      tls:
                        description: If true, a protocol other than HTTP uses TLS whatever its URL says. `ca`, `clientCertificate`
                          and `serverName` imply that.
                        type: boolean
                      ca:
                        description: The Secret key that holds the PEM certificates to trust. They replace the system's
                          certificates.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      clientCertificate:
                        description: The certificate to present to the server.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace that has the keys tls.crt and tls.key,
                              and the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        required:
                        - name
                      serverName:
                        description: The name to expect in the server's certificate. The default is the URL's host
                          or the pod's IP address.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: give bearerToken or basic, not both
                      rule: '!(has(self.bearerToken) && has(self.basic))'
                x-kubernetes-validations:
                - message: give exactly one of url, urlFrom
                  rule: '[has(self.url), has(self.urlFrom)].filter(given, given).size() == 1'
              kafka:
                description: Measures the lag of consumer groups in Kafka. The default interval is 5s.
                type: object
                properties:
                  bootstrapServers:
                    description: The brokers to ask first, such as kafka.jobs:9092.
                    type: array
                    items:
                      type: string
                      maxLength: 1024
                      minLength: 1
                    maxItems: 32
                    minItems: 1
                  bootstrapServersFrom:
                    description: The Secret key that holds those brokers, separated by commas.
                    type: object
                    properties:
                      name:
                        description: 'The name of a Secret in this namespace. The Secret must have the label rheostat.dev/use:
                          "true".'
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      key:
                        description: The key in that Secret.
                        type: string
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                    required:
                    - name
                    - key
                  mechanism:
                    description: The SASL mechanism for auth.basic. The default is PLAIN.
                    type: string
                    enum:
                    - PLAIN
                    - SCRAM-SHA-256
                    - SCRAM-SHA-512
                  username:
                    description: The user's name, if it is not in auth.basic.username.
                    type: string
                    maxLength: 1024
                    minLength: 1
                  auth:
                    description: Credentials and TLS settings.
                    type: object
                    properties:
                      bearerToken:
                        description: 'The Secret key that holds a token, which HTTP sends as `Authorization: Bearer`.'
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      basic:
                        description: The user's name and password.
                        type: object
                        properties:
                          username:
                            description: The Secret key that holds the user's name. HTTP needs it. Other protocols
                              can take it from the URL, or do without.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          password:
                            description: The Secret key that holds the password.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                        required:
                        - password
                      oauth2:
                        description: 'Gets a token from an OAuth 2.0 server, and sends it as `Authorization: Bearer`.'
                        type: object
                        properties:
                          tokenUrl:
                            description: The token endpoint.
                            type: string
                            maxLength: 2048
                            pattern: ^https?://
                          clientId:
                            description: The client's ID.
                            type: string
                            maxLength: 1024
                            minLength: 1
                          clientIdFrom:
                            description: The Secret key that holds the client's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          clientSecret:
                            description: The Secret key that holds the client's secret.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          scopes:
                            description: The scopes to ask for.
                            type: array
                            items:
                              type: string
                              maxLength: 1024
                              minLength: 1
                            maxItems: 16
                          parameters:
                            description: More fields for the token request, such as `audience`.
                            type: object
                            maxProperties: 16
                            additionalProperties:
                              type: string
                              maxLength: 1024
                              minLength: 1
                        required:
                        - tokenUrl
                        - clientSecret
                        x-kubernetes-validations:
                        - message: give exactly one of clientId, clientIdFrom
                          rule: '[has(self.clientId), has(self.clientIdFrom)].filter(given, given).size() == 1'
                      aws:
                        description: Signs requests with AWS SigV4. Without keys it uses Rheostat's own identity,
                          if an administrator lends that to this namespace.
                        type: object
                        properties:
                          accessKeyId:
                            description: The Secret key that holds the access key's ID.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          secretAccessKey:
                            description: The Secret key that holds the secret access key.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          sessionToken:
                            description: The Secret key that holds the session token of temporary keys.
                            type: object
                            properties:
                              name:
                                description: 'The name of a Secret in this namespace. The Secret must have the label
                                  rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          roleArn:
                            description: A role to assume first.
                            type: string
                            maxLength: 2048
                            pattern: ^arn:[-a-z]+:iam::\d+:role/[!-~]+$
                          region:
                            description: The region to sign for. The default is the provider's, or the one in the
                              URL's host.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                          service:
                            description: The service to sign for. The default for `prometheus` is aps.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9][-a-z0-9]*$
                      headers:
                        description: Extra headers to send with each HTTP request.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              description: The header's name.
                              type: string
                              maxLength: 128
                              pattern: ^[-A-Za-z0-9_]+$
                            value:
                              description: The header's value, if it is not secret. A tenant's name is an example.
                              type: string
                              maxLength: 1024
                              pattern: ^[ -~]*$
                            valueFrom:
                              description: The Secret key that holds the header's value.
                              type: object
                              properties:
                                name:
                                  description: 'The name of a Secret in this namespace. The Secret must have the
                                    label rheostat.dev/use: "true".'
                                  type: string
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                key:
                                  description: The key in that Secret.
                                  type: string
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                              required:
                              - name
                              - key
                          required:
                          - name
                          x-kubernetes-validations:
                          - message: give exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].filter(given, given).size() == 1'
                        maxItems: 16
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      tls:
                        description: If true, a protocol other than HTTP uses TLS whatever its URL says. `ca`, `clientCertificate`
                          and `serverName` imply that.
                        type: boolean
                      ca:
                        description: The Secret key that holds the PEM certificates to trust. They replace the system's
                          certificates.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace. The Secret must have the label
                              rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      clientCertificate:
                        description: The certificate to present to the server.
                        type: object
                        properties:
                          name:
                            description: 'The name of a Secret in this namespace that has the keys tls.crt and tls.key,
                              and the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        required:
                        - name
                      serverName:
                        description: The name to expect in the server's certificate. The default is the URL's host
                          or the pod's IP address.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: give bearerToken or basic, not both
                      rule: '!(has(self.bearerToken) && has(self.basic))'
                x-kubernetes-validations:
                - message: give exactly one of bootstrapServers, bootstrapServersFrom
                  rule: '[has(self.bootstrapServers), has(self.bootstrapServersFrom)].filter(given, given).size()
                    == 1'
              interval:
                description: How often to measure. Each provider has its own default.
                type: string
                maxLength: 32
                pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                x-kubernetes-validations:
                - message: must be from 50ms to 24h
                  rule: duration(self) >= duration('50ms') && duration(self) <= duration('24h')
              timeout:
                description: How long to wait for an answer.
                type: string
                maxLength: 32
                pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                x-kubernetes-validations:
                - message: must be from 10ms to 5m
                  rule: duration(self) >= duration('10ms') && duration(self) <= duration('5m')
                default: 5s
              staleAfter:
                description: How long after the last successful fetch its values become unknown. The default is
                  three intervals, and at least 2s.
                type: string
                maxLength: 32
                pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                x-kubernetes-validations:
                - message: must be from 50ms to 72h
                  rule: duration(self) >= duration('50ms') && duration(self) <= duration('72h')
              tolerateMissing:
                description: How many pods may give no data without blocking a scale-down, as a count or as a percentage
                  such as 10%. Each of them counts as the busiest pod that answers. The default is 0.
                x-kubernetes-int-or-string: true
              preset:
                description: Defines the metrics queue, running, kvCache and requests for a model server, or only
                  the first two for llamacpp. The vllm preset also defines the set adapters. A metric can ask for
                  more with fromPreset.
                type: string
                enum:
                - vllm
                - sglang
                - triton
                - llamacpp
              metrics:
                description: The numbers that policies read as `metrics.<name>`.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The name that policies write after `metrics.`. It replaces a preset's metric
                        of the same name.
                      type: string
                      maxLength: 63
                      pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                    expression:
                      description: 'For any provider: CEL over this source''s other `metrics` and its `sets`. It
                        is evaluated for each pod, before acrossPods. It may read another expression only if that
                        one is listed earlier.'
                      x-kubernetes-int-or-string: true
                    counter:
                      description: Treats the value as a counter and gives its rate per second. Resets are handled.
                      type: boolean
                      default: false
                    ifAbsent:
                      description: The value to use when the answer lacks this series or is empty. By default the
                        metric is then unknown.
                      type: number
                    reduce:
                      description: How the matching series of one answer are combined.
                      type: string
                      enum:
                      - sum
                      - avg
                      - min
                      - max
                      default: sum
                    acrossPods:
                      description: How the values of the pods are combined.
                      type: string
                      enum:
                      - sum
                      - avg
                      - min
                      - max
                      default: sum
                    series:
                      description: 'For `pods` and `http`: A series selector, such as http_requests_total{status=~"5.."},
                        or a list of them. The first one that is present is read.'
                      x-kubernetes-preserve-unknown-fields: true
                    histogram:
                      description: 'For `pods` and `http`: Like `series`, but names a histogram without its suffix
                        _bucket. It needs `quantile` or `above`.'
                      x-kubernetes-preserve-unknown-fields: true
                    quantile:
                      description: 'For `pods` and `http`: The quantile of a histogram, such as 0.95. It is taken
                        after the buckets of all series and pods have been added up.'
                      type: number
                      maximum: 1
                      minimum: 0
                    above:
                      description: 'For `pods` and `http`: Gives a histogram''s observations a second that exceed
                        this bound.'
                      type: number
                    over:
                      description: 'For `pods` and `http`: The period whose observations count for `quantile` or
                        `above`. The default is 1m.'
                      type: string
                      maxLength: 32
                      pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                      x-kubernetes-validations:
                      - message: must be from 1s to 24h
                        rule: duration(self) >= duration('1s') && duration(self) <= duration('24h')
                    fromPreset:
                      description: 'For `pods`: A further metric of the source''s preset. timeToFirstToken is a
                        histogram in seconds, so it needs `quantile` or `above`.'
                      type: string
                      enum:
                      - timeToFirstToken
                      - tokensPerSecond
                    query:
                      description: 'For `prometheus`: An instant query in PromQL. For `postgres`: One SQL statement
                        that gives one number. No row, or NULL, is absent.'
                      type: string
                      maxLength: 4096
                      minLength: 1
                    value:
                      description: 'For `http`: CEL that gives a number from the JSON `body`.'
                      x-kubernetes-int-or-string: true
                    metric:
                      description: 'For `external` and `customMetrics`: The name that the adapter gives the metric.
                        For `custom`: What the provider is asked to measure.'
                      type: string
                      maxLength: 253
                      pattern: ^\.*[^./%][^/%]*$
                    selector:
                      description: 'For `external` and `customMetrics`: The labels of the series to read.'
                      type: object
                      properties:
                        matchLabels:
                          description: All of these labels must be present with these values.
                          type: object
                          maxProperties: 64
                          additionalProperties:
                            type: string
                            maxLength: 317
                        matchExpressions:
                          description: All of these requirements must hold.
                          type: array
                          items:
                            type: object
                            properties:
                              key:
                                description: This is the name of the label.
                                type: string
                                maxLength: 317
                              operator:
                                description: Says how the label relates to `values`.
                                type: string
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                              values:
                                description: The operators In and NotIn compare the label with these values.
                                type: array
                                items:
                                  type: string
                                  maxLength: 317
                                maxItems: 256
                            required:
                            - key
                            - operator
                            x-kubernetes-validations:
                            - fieldPath: .values
                              message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                                > 0)
                          maxItems: 64
                    list:
                      description: 'For `redis`: The key of a list, whose length is the value. A set, a sorted set
                        or a hash is counted too.'
                      type: string
                      maxLength: 1024
                      minLength: 1
                    sortedSet:
                      description: 'For `redis`: The key of a sorted set, whose number of members is the value.'
                      type: string
                      maxLength: 1024
                      minLength: 1
                    stream:
                      description: 'For `redis`: The key of a stream, whose length is the value unless `group` is
                        given. For `nats`: A JetStream stream. It needs `consumer`.'
                      type: string
                      maxLength: 1024
                      minLength: 1
                    group:
                      description: 'For `redis`: A consumer group of the stream. The value is then its unread entries
                        plus its pending ones. For `kafka`: The consumer group whose lag is the value.'
                      type: string
                      maxLength: 1024
                      minLength: 1
                    queue:
                      description: 'For `sqs`: A queue''s name or URL. The value is its visible messages plus those
                        in flight. For `azureQueue`: A queue''s name. The value is its messages, visible or not.
                        For `rabbitmq`: A queue, whose ready messages are the value. Unacknowledged messages are
                        not counted.'
                      type: string
                      maxLength: 1024
                      minLength: 1
                    consumer:
                      description: 'For `nats`: A consumer of the stream. The value is its undelivered messages
                        plus its unacknowledged ones.'
                      type: string
                      maxLength: 1024
                      minLength: 1
                    topic:
                      description: 'For `kafka`: A topic. It needs `group`, and gives one series for each partition.'
                      type: string
                      maxLength: 1024
                      minLength: 1
                    offsetReset:
                      description: 'For `kafka`: The consumers'' auto.offset.reset. A partition without a committed
                        offset counts all its messages for earliest, and at most 1 for latest, which is the default.
                        If this is not set, a group without any committed offset is absent.'
                      type: string
                      enum:
                      - earliest
                      - latest
                  required:
                  - name
                maxItems: 64
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              sets:
                description: 'For `pods`: Lists of names that a DispatchPolicy reads as `target.sets.<name>`.'
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The name that policies write after `sets.`. It replaces a preset's set of the
                        same name.
                      type: string
                      maxLength: 63
                      pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                    series:
                      description: A series selector, or a list of them. The matching series with the greatest value
                        is read.
                      x-kubernetes-preserve-unknown-fields: true
                    label:
                      description: The label whose comma-separated value is the set.
                      type: string
                      maxLength: 253
                      minLength: 1
                  required:
                  - name
                  - series
                  - label
                maxItems: 16
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            x-kubernetes-validations:
            - message: give exactly one of pods, prometheus, http, resources, external, customMetrics, router, redis,
                sqs, azureQueue, custom, postgres, rabbitmq, nats, kafka
              rule: '[has(self.pods), has(self.prometheus), has(self.http), has(self.resources), has(self.external),
                has(self.customMetrics), has(self.router), has(self.redis), has(self.sqs), has(self.azureQueue),
                has(self.custom), has(self.postgres), has(self.rabbitmq), has(self.nats), has(self.kafka)].filter(given,
                given).size() == 1'
            - fieldPath: .preset
              message: a preset needs the pods provider
              rule: '!has(self.preset) || has(self.pods)'
            description: Describes what the policy should do.
          status:
            type: object
            properties:
              observedGeneration:
                description: This is the generation of the spec that the status describes, or -1 until the operator
                  has seen one.
                type: integer
              conditions:
                description: These report the policy's health, following the kstatus conventions.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: Ready is always present. Reconciling and Stalled are present only while they
                        are true.
                      type: string
                    status:
                      description: Says whether the condition holds.
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: Gives the cause as one word, for programs to read.
                      type: string
                    message:
                      description: Describes the cause for people.
                      type: string
                    lastTransitionTime:
                      description: This is the time at which `status` last changed.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: This is the generation of the spec that the condition describes.
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              targets:
                description: How many targets are being measured.
                type: object
                properties:
                  total:
                    description: The number of selected pods that have been Ready, or of live routers. It is 1 for
                      other providers.
                    type: integer
                  fresh:
                    description: The number of targets whose last sample is not stale.
                    type: integer
                required:
                - total
                - fresh
            description: Reports what the operator last saw.
            default:
              observedGeneration: -1
        required:
        - spec
