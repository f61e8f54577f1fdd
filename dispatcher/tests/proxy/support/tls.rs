use std::path::{Path, PathBuf};
use std::sync::Arc;

use bourse_dispatcher::{CertificateFolders, Certificates, Limits};
use bourse_protocol::Route;
use tempfile::TempDir;
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use super::{DEADLINE, Dispatcher, any_port};

/// Writes `FILE.crt` and `FILE.key`, and returns the first.
pub fn write_certificate(folder: &Path, file: &str, name: &str) -> PathBuf {
    let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let path = folder.join(file).with_extension("crt");
    std::fs::write(path.with_extension("key"), made.signing_key.serialize_pem()).unwrap();
    std::fs::write(&path, made.cert.pem()).unwrap();
    path
}

/// A dispatcher with a certificate for `shop.test`.
pub struct Secure {
    pub dispatcher: Dispatcher,
    pub folder: TempDir,
    pub certificate: PathBuf,
    pub port: u16,
    _reloading: AbortOnDropHandle<()>,
}

impl Secure {
    pub fn start(route: Route, redirect: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let certificate = write_certificate(folder.path(), "shop", "shop.test");
        let certificates = Arc::<Certificates>::default();
        let folders = CertificateFolders::load(vec![folder.path().into()], certificates.clone()).unwrap();
        let dispatcher = Dispatcher::with(route, Limits::default(), |config| {
            (config.https, config.certificates, config.redirect_to_https) = (Some(any_port()), certificates, redirect);
        });
        let port = dispatcher.proxy.https.unwrap().port();
        Self {
            dispatcher,
            folder,
            certificate,
            port,
            _reloading: AbortOnDropHandle::new(tokio::spawn(folders.watch())),
        }
    }

    /// What curl prints for `https://HOST/`, if it trusts only `root`.
    pub async fn curl(&self, host: &str, root: &Path, args: &[&str]) -> Result<String, String> {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--noproxy", "*", "--cacert"]).arg(root).args(args);
        run(curl.arg("--connect-to").arg(format!("::127.0.0.1:{}", self.port)).arg(format!("https://{host}/"))).await
    }
}

/// What a program prints, or what it complains of.
pub async fn run(command: &mut Command) -> Result<String, String> {
    let output = tokio::time::timeout(2 * DEADLINE, command.kill_on_drop(true).output()).await.unwrap().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
