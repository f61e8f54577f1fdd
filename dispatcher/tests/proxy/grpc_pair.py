"""A gRPC server and client. Prints the server's port, reads the dispatcher's address, and calls through it."""

import queue
from concurrent.futures import ThreadPoolExecutor

import grpc


def unary(request, context):
    context.set_trailing_metadata([("length", str(len(request)))])
    return request


def missing(_request, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such order")


def chat(requests, context):
    for request in requests:
        yield request.upper()
    context.abort(grpc.StatusCode.ABORTED, "enough")


def expect_status(call, code, details):
    try:
        call()
    except grpc.RpcError as error:
        assert (error.code(), error.details()) == (code, details), error
    else:
        raise AssertionError(f"expected {code}")


handlers = {
    "Unary": grpc.unary_unary_rpc_method_handler(unary),
    "Missing": grpc.unary_unary_rpc_method_handler(missing),
    "Chat": grpc.stream_stream_rpc_method_handler(chat),
}
server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("Shop", handlers)])
print(server.add_insecure_port("127.0.0.1:0"), flush=True)
server.start()

channel = grpc.insecure_channel(input(), [("grpc.default_authority", "shop.test"), ("grpc.enable_http_proxy", 0)])

large = bytes(range(256)) * 4000
reply, call = channel.unary_unary("/Shop/Unary").with_call(large)
assert reply == large and ("length", str(len(large))) in call.trailing_metadata()

expect_status(lambda: channel.unary_unary("/Shop/Missing")(b""), grpc.StatusCode.NOT_FOUND, "no such order")

outbox = queue.Queue()
replies = channel.stream_stream("/Shop/Chat")(iter(outbox.get, None))
for word in [b"one", b"two", b"three"]:
    outbox.put(word)
    assert next(replies) == word.upper()
outbox.put(None)
expect_status(lambda: next(replies), grpc.StatusCode.ABORTED, "enough")

print("passed", flush=True)
server.stop(None)
