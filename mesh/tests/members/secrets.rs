use bourse_protocol::{Change, SecretValue, Subject, cbor};

use crate::harness::{Cluster, apply};

fn set(value: Option<&str>) -> Vec<Change> {
    let value = value.map(|value| SecretValue::from_input(value.as_bytes()).unwrap());
    vec![Change::SetSecret { name: "db".parse().unwrap(), value, version: rand::random() }]
}

#[tokio::test]
async fn a_secret_revises_only_its_users_and_is_in_no_survey_or_history() {
    let cluster = Cluster::new();
    let [node] = cluster.members().await;
    let client = cluster.client(&node).await;
    let name = "db".parse().unwrap();
    let mut user = apply("shop", "a");
    if let Change::Apply { spec, .. } = &mut user {
        spec.secrets.insert("PASSWORD".to_owned(), "db".parse().unwrap());
    }
    client.publish(&cluster.key, [set(Some("hunter2")), vec![user, apply("wiki", "a")]].concat()).await.unwrap();
    let before = client.survey().await.unwrap().catalogue;
    client.publish(&cluster.key, set(Some("hunter3"))).await.unwrap();
    let after = client.survey().await.unwrap().catalogue;

    let revised = before.apps.values().zip(after.apps.values()).map(|(old, new)| old.revision != new.revision);
    assert!(revised.eq([true, false]));
    assert_eq!(node.mesh.consult(|ledger| ledger.secret(&name).cloned()).unwrap().expose(), "hunter3");
    let told = (after, client.history(Subject::secret(&name)).await.unwrap(), client.secrets().await.unwrap());
    assert_eq!((told.1.len(), told.2.len()), (2, 1));
    let editions = client.editions().await.unwrap();
    assert!(!String::from_utf8_lossy(&cbor::encode(&(told, editions))).contains("hunter"));

    client.publish(&cluster.key, set(None)).await.unwrap();
    assert_eq!(client.secrets().await.unwrap(), []);
}
