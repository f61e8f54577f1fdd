// The benchmark's application, for Node. For /BURN/WAIT, it burns that many microseconds of CPU time and then waits
// that many. Any other path is free.
"use strict";

const http = require("http");

function cpuMicroseconds() {
  const { user, system } = process.cpuUsage();
  return user + system;
}

const server = http.createServer((request, response) => {
  const [, burn, wait] = request.url.split("/").map(Number);
  const done = cpuMicroseconds() + burn;
  while (cpuMicroseconds() < done);
  if (wait) {
    setTimeout(() => response.end(), wait / 1000);
  } else {
    response.end();
  }
});
// As behind any proxy: closing an idle connection would race with the proxy's next request on it.
server.keepAliveTimeout = 0;
server.listen(Number(process.env.PORT), process.env.HOST);
