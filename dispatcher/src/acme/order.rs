//! One order from a certificate authority, by the HTTP challenge (RFC 8555).

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bourse_protocol::IssuedCertificate;
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewAccount, NewOrder, OrderStatus, RetryPolicy,
};
use serde::{Deserialize, Serialize};

use crate::saved;

const POLLING: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(60));

#[derive(Clone)]
pub struct AcmeConfig {
    /// The URL of the authority's directory. Using it accepts the authority's terms.
    pub directory: String,
    pub email: Option<String>,
    /// The certificate that the authority's own HTTPS is checked against, if the system does not know it.
    pub root: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct SavedAccount {
    directory: String,
    credentials: instant_acme::AccountCredentials,
}

impl AcmeConfig {
    /// `publish` returns once every dispatcher can give the answer to a token.
    pub(super) async fn order<F: Future<Output = ()>>(
        &self,
        account_file: &Path,
        host: &str,
        publish: impl Fn(String, String) -> F,
    ) -> Result<IssuedCertificate> {
        let account = self.account(account_file).await?;
        let mut order = account.new_order(&NewOrder::new(&[Identifier::Dns(host.to_owned())])).await?;
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Pending {
                let challenge = authorization.challenge(ChallengeType::Http01);
                let mut challenge = challenge.context("the authority offers no HTTP challenge")?;
                publish(challenge.token.clone(), challenge.key_authorization().as_str().to_owned()).await;
                challenge.set_ready().await?;
            }
        }
        if order.poll_ready(&POLLING).await? != OrderStatus::Ready {
            let mut authorizations = order.authorizations();
            let mut authorization = authorizations.next().await.context("the order has no authorization")??;
            let challenges = &authorization.refresh().await?.challenges;
            let problem = challenges.iter().find_map(|challenge| challenge.error.as_ref());
            bail!("the challenge failed: {}", problem.map_or("no reason given".into(), ToString::to_string));
        }
        let key = order.finalize().await?;
        let pem = order.poll_certificate(&POLLING).await? + "\n" + &key;
        Ok(IssuedCertificate { host: host.to_owned(), directory: self.directory.clone(), pem })
    }

    async fn account(&self, file: &Path) -> Result<Account> {
        let builder = self.root.as_ref().map_or_else(Account::builder, Account::builder_with_root)?;
        if let Some(saved) = saved::load::<SavedAccount>(file).filter(|saved| saved.directory == self.directory) {
            return Ok(builder.from_credentials(saved.credentials).await?);
        }
        let contact = self.email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = contact.as_deref();
        let new =
            NewAccount { contact: contact.as_slice(), terms_of_service_agreed: true, only_return_existing: false };
        let (account, credentials) = builder.create(&new, self.directory.clone(), None).await?;
        saved::save(file, &SavedAccount { directory: self.directory.clone(), credentials })?;
        Ok(account)
    }
}
