//! What the engine is asked to create for a launch.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Result, bail};
use bollard::models::{
    ContainerCreateBody, HostConfig, HostConfigLogConfig, ImageConfig, Mount, MountType, PortBinding,
};
use bourse_protocol::ContainerSpec;

use super::engine::Labels;
use super::limits::Limits;
use crate::jobs::output::MOST_BYTES;
use crate::runtime::environment::Environment;
use crate::runtime::{GRACE, Launch, MOST_TASKS, log};

const SCRATCH: &str = "/tmp";
/// For sockets and process ids. A volume, so that it starts with the folders that the image has there.
const RUN: &str = "/run";
const FILES: &str = "/files";
/// Granted by the engine's default, needed by no server, and good for spoofing neighbours and making devices.
const DROPPED: [&str; 2] = ["NET_RAW", "MKNOD"];

pub fn define(
    launch: &Launch,
    spec: &ContainerSpec,
    image: &ImageConfig,
    labels: Labels,
) -> Result<ContainerCreateBody> {
    // A job on a schedule is expected to keep what it makes; one that is run by hand says so with `/` as scratch.
    if launch.output.is_none() || !is_named(spec, "/") {
        check_volumes(spec, image)?;
    }
    let inside = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), spec.port);
    let environment = Environment::new(launch, inside, Path::new(SCRATCH), &spec.mounts);
    let of_image = image.env.iter().flatten().filter_map(|variable| variable.split_once('='));
    let variables = environment.variables(pairs(of_image), &spec.env, launch);

    let port = format!("{}/tcp", spec.port);
    let published = PortBinding {
        host_ip: Some(launch.address.ip().to_string()),
        host_port: Some(launch.address.port().to_string()),
    };
    let log_limits = [("max-size", &*log::FILE_LIMIT.to_string()), ("max-file", "2")];
    let listens = launch.output.is_none();
    let log_config = match listens {
        true => HostConfigLogConfig { typ: Some("json-file".to_owned()), config: Some(pairs(log_limits)) },
        // Unlike JSON, this driver keeps every byte. The node stops a job long before the file is full.
        false => {
            let limits = [("max-size", &*(64 * MOST_BYTES).to_string()), ("max-file", "1"), ("compress", "false")];
            HostConfigLogConfig { typ: Some("local".to_owned()), config: Some(pairs(limits)) }
        }
    };
    let host_config = HostConfig {
        port_bindings: listens.then(|| [(port.clone(), Some(vec![published]))].into()),
        readonly_rootfs: Some(!spec.scratch.contains(Path::new("/"))),
        mounts: Some(mounts(launch, spec)),
        tmpfs: (!is_named(spec, SCRATCH)).then(|| pairs([(SCRATCH, "exec,mode=1777")])),
        security_opt: Some(vec!["no-new-privileges".to_owned()]),
        cap_drop: Some(DROPPED.map(str::to_owned).into()),
        pids_limit: Some(MOST_TASKS.into()),
        log_config: Some(log_config),
        ..Limits::new(launch).at_creation()
    };
    Ok(ContainerCreateBody {
        image: Some(spec.image.clone()),
        cmd: spec.command.as_ref().map(|words| words.iter().map(|word| environment.expand(word)).collect()),
        env: Some(variables.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        user: spec.user.clone(),
        working_dir: launch.files.is_some().then(|| FILES.to_owned()),
        exposed_ports: listens.then(|| vec![port]),
        stop_timeout: Some(GRACE.as_secs().cast_signed()),
        labels: Some(labels),
        host_config: Some(host_config),
        ..Default::default()
    })
}

/// An image's volume is where it keeps its data, and the engine would quietly give it a folder that does not last.
fn check_volumes(spec: &ContainerSpec, image: &ImageConfig) -> Result<()> {
    let is_settled =
        |volume: &str| is_named(spec, volume) || [SCRATCH, RUN].map(Path::new).contains(&Path::new(volume));
    match image.volumes.iter().flatten().find(|volume| !is_settled(volume)) {
        Some(volume) => bail!(
            "`{}` keeps data in {volume}, which would be lost with the instance; \
             add `mounts = {{ NAME = \"{volume}\" }}` to keep it, or `scratch = [\"{volume}\"]` if it may go",
            spec.image
        ),
        None => Ok(()),
    }
}

fn is_named(spec: &ContainerSpec, folder: &str) -> bool {
    spec.scratch.iter().chain(spec.mounts.values()).any(|named| named == Path::new(folder))
}

/// Shows the node's file `source` at `target`, read-only.
pub fn add_file(definition: &mut ContainerCreateBody, source: &Path, target: &str) {
    let mounts = definition.host_config.get_or_insert_default().mounts.get_or_insert_default();
    mounts.push(mount(Some(source), Path::new(target), true));
}

/// A disposable volume, if there is no `source`.
fn mount(source: Option<&Path>, target: &Path, read_only: bool) -> Mount {
    Mount {
        typ: Some(if source.is_some() { MountType::BIND } else { MountType::VOLUME }),
        source: source.map(|source| source.display().to_string()),
        target: Some(target.display().to_string()),
        read_only: Some(read_only),
        ..Default::default()
    }
}

fn mounts(launch: &Launch, spec: &ContainerSpec) -> Vec<Mount> {
    let files = launch.files.iter().map(|files| mount(Some(files), Path::new(FILES), true));
    let shared =
        launch.mounts.iter().filter_map(|(name, source)| Some(mount(Some(source), spec.mounts.get(name)?, false)));
    let run = (!is_named(spec, RUN)).then_some(Path::new(RUN));
    let scratch = spec.scratch.iter().map(|folder| &**folder).filter(|folder| folder.parent().is_some()).chain(run);
    files.chain(shared).chain(scratch.map(|folder| mount(None, folder, false))).collect()
}

fn pairs<'a, T: FromIterator<(String, String)>>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> T {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
