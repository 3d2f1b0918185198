http:
  gitea:
    base_url: ${env.GITEA_URL}/api/v1/repos/${env.GITEA_REPO}
    headers:
      Authorization: token ${env.GITEA_TOKEN}
    tools:
      open_issue:
        description: Open an issue.
        request: POST /issues
        input:
          properties:
            title: {type: string, minLength: 1, maxLength: 255}
            body: {type: string}
          required: [title]
        output: {type: object, required: [number, html_url]}
      get_issue:
        description: Read an issue.
        request: GET /issues/{number}
      search_issues:
        description: Search open and closed issues.
        request: GET /issues?state=all&type=issues&limit=50
        input:
          properties:
            q: {type: string}
          required: [q]
      comment:
        description: Comment on an issue.
        request: POST /issues/{number}/comments
        input:
          properties:
            body: {type: string, minLength: 1}
          required: [body]

tools:
  # Gitea ignores Idempotency-Key, so its POSTs keep the default effect, `write`, and are never repeated blindly.
  gitea.open_issue:
    idempotency_key: ${args.title} # one issue for a title, however many plans ask
    lookup:
      tool: gitea.search_issues
      args:
        q: ${args.title}
      match: ${found}.filter(issue, issue.title == ${args.title}) # the search is not exact
      settle: 5s # a new issue takes a moment to reach the search index
    verify:
      tool: gitea.get_issue
      args:
        number: ${output.number}
      expect: ${found.title} == ${args.title}
