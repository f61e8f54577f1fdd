//! An application that is shipped as files: it serves its own folder.

use std::fs;
use std::net::SocketAddr;
use std::process::Stdio;

use tokio::io::AsyncWriteExt;

use super::{Browser, Cluster, Result, ensure};

/// `/env/NAME` answers with a variable, `/say/TEXT` prints the text, and `/crash` exits.
const SERVER: &str = r#"
import http.server, os, socketserver

class Site(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        verb, _, word = self.path[1:].partition("/")
        if verb == "crash":
            print("crashing with", os.environ.get("PASSWORD"), flush=True)
            os._exit(3)
        if verb not in ("env", "say"):
            return super().do_GET()
        answer = os.environ.get(word, "") if verb == "env" else word
        print(answer, flush=True)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answer.encode())

    def log_message(self, *_):
        pass

print("the site is up", flush=True)
socketserver.ThreadingTCPServer((os.environ["HOST"], int(os.environ["PORT"])), Site).serve_forever()
"#;

impl Cluster {
    /// Adds `files` to the folder `site`, and returns a manifest for it with more `settings`.
    pub fn site(&self, files: &[(&str, &[u8])], settings: &str) -> Result<String> {
        for (path, contents) in files.iter().chain(&[("server.py", SERVER.as_bytes())]) {
            let path = self.dir().join("site").join(path);
            fs::create_dir_all(path.parent().unwrap())?;
            fs::write(path, contents)?;
        }
        let process = "process.command = ['/usr/bin/python3', 'server.py']\nprocess.files = './site'";
        Ok(format!("[app.site]\nhosts = ['site.localhost']\nmemory = '64MiB'\n{process}\n{settings}\n"))
    }

    /// As `run`, with `input` on standard input. What it printed includes its remarks on standard error.
    pub async fn run_with(&self, args: &[&str], input: &str) -> Result<String> {
        let mut command = tokio::process::Command::from(self.command(&[]));
        let mut child =
            command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().unwrap().write_all(input.as_bytes()).await?;
        let output = child.wait_with_output().await?;
        let said = String::from_utf8([output.stderr, output.stdout].concat())?;
        ensure!(output.status.success(), "{said}");
        Ok(said)
    }
}

/// The body of a page of the site, if it is there.
pub async fn page(address: SocketAddr, path: &str) -> Result<String> {
    let reply = Browser::new(address).get("site.localhost", path).await?;
    ensure!(reply.status.is_success(), "{path}: {}", reply.status);
    Ok(reply.body)
}
