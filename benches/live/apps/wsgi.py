"""The benchmark's application, for gunicorn."""

from wsgiref.types import StartResponse, WSGIEnvironment

from work import work


def application(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    work(environ["PATH_INFO"])
    start_response("200 OK", [("Content-Length", "0")])
    return []
