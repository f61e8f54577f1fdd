use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bourse_mesh::{AdminKey, Client, JoinToken, Mesh, MeshConfig};
use bourse_protocol::*;
use bourse_store::{Depot, Error, Parcel, Receipt, Shipper};
use tempfile::TempDir;
use tokio::task::JoinSet;

pub const MIB: usize = 1 << 20;

pub async fn until(what: &str, condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.expect(what);
}

pub fn noise(length: usize, seed: u8) -> Vec<u8> {
    (0..251).map(|byte| byte ^ seed).collect::<Vec<u8>>().repeat(length / 251 + 1)[..length].to_vec()
}

pub fn write(folder: &Path, files: &[(&str, &[u8])]) {
    for (path, contents) in files {
        fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
        fs::write(folder.join(path), contents).unwrap();
    }
}

pub fn read(folder: &Path) -> Parcel {
    Parcel::folder(folder, &[], |_, _| ()).unwrap()
}

pub struct Node {
    pub mesh: Mesh,
    pub depot: Arc<Depot>,
    pub data_dir: PathBuf,
    tasks: JoinSet<()>,
}

impl Node {
    pub fn shelf(&self, id: ContentId) -> PathBuf {
        self.data_dir.join("content").join(id.0.to_string())
    }

    pub fn has(&self, id: ContentId) -> bool {
        self.shelf(id).join("index").exists()
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.mesh.leave().await;
    }
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub key: AdminKey,
    folder: TempDir,
}

impl Cluster {
    pub async fn of(nodes: usize) -> Self {
        let folder = TempDir::new().unwrap();
        bourse_mesh::init(folder.path()).unwrap();
        let mut cluster = Self { nodes: Vec::new(), key: AdminKey::load(folder.path()).unwrap(), folder };
        for number in 0..nodes {
            cluster.start(&format!("n{number}")).await;
        }
        cluster
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub async fn start(&mut self, name: &str) {
        let data_dir = self.path(name);
        let config = MeshConfig {
            name: name.to_owned(),
            role: Role::Node,
            listen: "127.0.0.1:0".parse().unwrap(),
            peers: self.nodes.iter().map(|node| node.mesh.member().address.to_string()).collect(),
            data_dir: data_dir.clone(),
            token: JoinToken::load(self.folder.path()).unwrap(),
        };
        let (mesh, mut events) = Mesh::start(config).await.unwrap();
        let (depot, work) = Depot::open(mesh.clone(), &data_dir).unwrap();
        let mut tasks = JoinSet::new();
        tasks.spawn(work);
        tasks.spawn(async move { while events.recv().await.is_some() {} });
        self.nodes.push(Node { mesh, depot, data_dir, tasks });
        until("one roster", || self.nodes.iter().all(|node| node.mesh.roster().nodes().len() == self.nodes.len()))
            .await;
    }

    pub async fn client(&self) -> Client {
        let token = JoinToken::load(self.folder.path()).unwrap();
        Client::connect(&self.nodes[0].mesh.member().address.to_string(), &token).await.unwrap()
    }

    /// A folder of these files, which is made anew.
    pub fn parcel(&self, files: &[(&str, &[u8])]) -> Parcel {
        _ = fs::remove_dir_all(self.path("source"));
        write(&self.path("source"), files);
        read(&self.path("source"))
    }

    pub async fn ship(&self, parcel: &Parcel) -> Result<Receipt, Error> {
        let (client, roster) = (self.client().await, self.nodes[0].mesh.roster());
        Shipper { client: &client, key: &self.key, roster: &roster }.ship(parcel.id(), Some(parcel), &|_| ()).await
    }

    /// Ships it, and names it in the manifest of `shop`.
    pub async fn deploy(&self, parcel: &Parcel) -> ContentId {
        self.ship(parcel).await.unwrap();
        self.apply(Some(parcel.id())).await;
        parcel.id()
    }

    pub async fn apply(&self, files: Option<ContentId>) {
        let spec = AppSpec::new(Mib(64), Program::Process(ProcessSpec::default()));
        let spec = Box::new(AppSpec { files: files.map(ContentId::to_source), ..spec });
        self.publish(Change::Apply { app: "shop".parse().unwrap(), spec }).await;
    }

    pub async fn publish(&self, change: Change) {
        self.client().await.publish(&self.key, vec![change]).await.unwrap();
    }

    pub fn copies(&self, id: ContentId) -> usize {
        self.nodes.iter().filter(|node| node.has(id)).count()
    }

    /// Until each node that has it knows that a manifest names it.
    pub async fn stocked(&self, id: ContentId) {
        let knows = |node: &Node| !node.has(id) || node.depot.stock().borrow().contains(&id);
        until("stock to be taken", || self.nodes.iter().all(knows)).await;
    }
}
