//! Programs that were not written for Bourse run, and stop, as they would elsewhere.

use std::fs;
use std::path::Path;

use bourse_lab::Image;
use bourse_node::runtime::Launch;

use crate::harness::bench::*;
use crate::harness::*;

/// Its one task goes on for half a second after the worker has been told to stop.
const CELERY_TASKS: &str = r#"
import celery, os, time
app = celery.Celery(broker="memory://")
app.conf.worker_redirect_stdouts = False
stopping = os.environ["BOURSE_SCRATCH"] + "/stopping"

@app.task
def work():
    print("task begun", flush=True)
    while not os.path.exists(stopping):
        time.sleep(0.05)
    time.sleep(0.5)
    print("task finished", flush=True)

celery.signals.worker_ready.connect(lambda **_: work.delay(), weak=False)
celery.signals.worker_shutting_down.connect(lambda **_: open(stopping, "w").close(), weak=False)
"#;

const SLOW_TO_STOP: &str = "
require('http').createServer((_, reply) => reply.end('up')).listen(process.env.PORT, process.env.HOST);
process.on('SIGTERM', () => setTimeout(() => { console.log('stopped cleanly'); process.exit(); }, 1000));";

/// For containers that borrow this machine's `/usr`, so that they can run its programs.
pub async fn containers() -> Result<Bench> {
    let prepare = "ln -s usr/lib /lib; ln -s usr/lib64 /lib64; ln -s /usr/bin/dash /bin/sh; \
                   echo root:x:0:0::/root:/bin/sh > /etc/passwd";
    let instructions = format!("RUN {}", serde_json::json!([BUSYBOX, "sh", "-c", prepare]));
    Bench::new(Some(Image::of(Path::new(BUSYBOX), &instructions).await?)).await
}

/// Runs `command` in a folder of `files`.
fn program(bench: &Bench, command: &[&str], files: &[(&str, &str)]) -> Result<Launch> {
    let folder = bench.data_dir().join("files");
    for (name, text) in files {
        fs::write(folder.join(name), text)?;
    }
    let borrowing = if bench.image.is_some() { "run.mounts.usr = '/usr'\nrun.user = '4242'" } else { "" };
    let settings = format!("max_memory = '512MiB'\nrun.env.PATH = '/usr/bin:/bin'\n{borrowing}");
    launch(&bench.data_dir(), &bench.manifest(command, &settings), |launch| {
        launch.files = Some(folder);
        launch.mounts.extend(bench.image.as_ref().map(|_| ("usr".into(), "/usr".into())));
    })
}

async fn until_it_prints(bench: &Bench, launch: Launch, words: &str) -> Result<Running> {
    let mut running = Running { instance: bench.runtime.start(&launch).await?, launch };
    wait_for(words, async || {
        let (usage, log) = (running.usage().await, running.log());
        ensure!(usage.is_ok() && log.contains(words), "{usage:?}\n{log}");
        Ok(())
    })
    .await?;
    Ok(running)
}

async fn stop(Running { launch, instance }: Running) -> Result<String> {
    instance.stop().await?;
    Ok(fs::read_to_string(launch.log())?)
}

pub async fn celery_finishes_its_task_as_it_is_stopped(bench: &Bench) -> Result<()> {
    let celery = "python3 -m celery --app tasks worker --concurrency 1";
    let files = [("tasks.py", CELERY_TASKS), ("start.sh", &format!("{celery}\necho over"))];
    for command in [celery.split(' ').collect(), vec!["sh", "start.sh"]] {
        let worker = until_it_prints(bench, program(bench, &command, &files)?, "task begun").await?;
        let log = stop(worker).await?;
        assert!(log.contains("task finished"), "{command:?}:\n{log}");
    }
    Ok(())
}

pub async fn a_server_behind_a_wrapper_has_time_to_stop(bench: &Bench) -> Result<()> {
    let package = r#"{ "scripts": { "start": "node server.js && echo over" } }"#;
    let files = [
        ("server.js", SLOW_TO_STOP),
        ("package.json", package),
        (".npmrc", "update-notifier=false\noffline=true"),
        ("start.sh", "node server.js\necho over"),
    ];
    for command in [["npm", "start"], ["sh", "start.sh"]] {
        let log = stop(Running::serving(&*bench.runtime, program(bench, &command, &files)?).await?).await?;
        assert!(log.contains("stopped cleanly"), "{command:?}:\n{log}");
    }
    Ok(())
}

pub async fn programs_that_look_up_their_user_find_it(bench: &Bench) -> Result<()> {
    let script = "set -e; whoami; ssh -G -T example.invalid | grep '^user '
        node -p 'const user = os.userInfo(); `${user.username} ${user.homedir == process.env.HOME}`'; id -un 0";
    let output = bench.output(program(bench, &["sh", "-c", script], &[])?).await?;
    assert_eq!(output, "shop\nuser shop\nshop true\nroot\n");
    Ok(())
}

pub async fn what_python_prints_reaches_the_log_at_once(bench: &Bench) -> Result<()> {
    let launch = program(bench, &["python3", "-c", "import signal; print('hello'); signal.pause()"], &[])?;
    until_it_prints(bench, launch, "hello").await?.instance.stop().await
}

pub async fn a_doubled_dollar_keeps_a_variables_name(bench: &Bench) -> Result<()> {
    let settings = "run.env.TEMPLATE = '$$PORT $${BOURSE_APP} $BOURSE_APP $$ $$OTHER'";
    let output = bench.output(bench.script("echo \"$TEMPLATE\"", settings, |_| {})?).await?;
    assert_eq!(output, "$PORT ${BOURSE_APP} shop $$ $$OTHER\n");
    Ok(())
}

#[tokio::test]
async fn gunicorn_serves_on_ipv6() -> Result<()> {
    let bench = Bench::processes().await?;
    for address in ["$BOURSE_ADDRESS", "$HOST:$PORT"] {
        let manifest = bench.manifest(&["gunicorn", "-b", address, "wsgiref.simple_server:demo_app"], "");
        let free = format!("[::1]:{}", bourse_lab::lasting_address()?.port()).parse()?;
        let launch = launch(&bench.data_dir(), &manifest, |launch| launch.address = free)?;
        Running::serving(&*bench.runtime, launch).await?.instance.stop().await?;
    }
    Ok(())
}
