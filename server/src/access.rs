//! Who may connect: the tokens, the Redis passwords and the certificate, which SIGHUP reads again.

use std::sync::{Arc, RwLock};
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use pith_daemon::Secrets;
use pith_settings::tls::Identity;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use crate::options::Options;

/// The flags whose files [`Access::reload`] reads.
pub const RELOADED_FLAGS: &[&str] = &["token-file", "redis-password-file", "tls-cert", "tls-key"];

/// The credentials in effect. The default lets everyone in.
#[derive(Default)]
pub struct Access(RwLock<Arc<Credentials>>);

#[derive(Default)]
pub struct Credentials {
    pub tokens: Secrets,
    pub redis_passwords: Secrets,
    identity: Option<Identity>,
}

impl Access {
    /// Fails if a file is wrong, or if other machines could reach a listener without a secret.
    pub fn read(options: &Options) -> anyhow::Result<Self> {
        let credentials = Credentials::read(options)?;
        if !options.trusted_network {
            credentials.tokens.guard(Some(&options.listen), "--token-file")?;
            credentials
                .redis_passwords
                .guard(options.redis_listen.as_ref(), "--redis-password-file")?;
        }
        let has_certificate = credentials.identity.is_some();
        ensure!(
            has_certificate || !options.redis_tls,
            "--redis-tls needs --tls-cert and --tls-key"
        );
        Ok(Self::from(credentials))
    }

    pub fn current(&self) -> Arc<Credentials> {
        Arc::clone(&self.0.read().expect(NO_PANIC))
    }

    pub fn certificate_expiry(&self) -> Option<SystemTime> {
        self.current().identity.as_ref().map(|identity| identity.expires)
    }

    /// Reads all the files again, for new connections. If any is wrong, nothing changes.
    pub fn reload(&self, options: &Options) -> anyhow::Result<()> {
        let old = self.current();
        let new = Credentials::read(options).and_then(|new| old.check_successor(new));
        let new = new.context("keeping the old secrets and certificate")?;
        for (flag, old, new) in [
            ("--token-file", &old.tokens, &new.tokens),
            ("--redis-password-file", &old.redis_passwords, &new.redis_passwords),
        ] {
            if new.are_required() {
                info!(flag, count = new.count(), changed = old != new, "read the secrets again");
            }
        }
        if let Some((old, new)) = old.identity.as_ref().zip(new.identity.as_ref()) {
            let [expires, before] =
                [new.expires, old.expires].map(humantime::format_rfc3339_seconds);
            info!(%expires, previous_expires = %before, "read the certificate again");
        }
        *self.0.write().expect(NO_PANIC) = Arc::new(new);
        Ok(())
    }
}

impl From<Credentials> for Access {
    fn from(credentials: Credentials) -> Self {
        Self(Arc::new(credentials).into())
    }
}

impl Credentials {
    fn read(options: &Options) -> anyhow::Result<Self> {
        let identity = match (&options.tls_cert, &options.tls_key) {
            (Some(certificate), Some(key)) => Some(Identity::read(certificate, key)?),
            (None, None) => None,
            _ => bail!("--tls-cert and --tls-key go together"),
        };
        let tokens = Secrets::read(options.token_file.as_deref())?;
        let redis_passwords = Secrets::read(options.redis_password_file.as_deref())?;
        if let Some(old) = identity.as_ref().filter(|identity| identity.expires < SystemTime::now())
        {
            let expired = humantime::format_rfc3339_seconds(old.expires);
            warn!(%expired, "the certificate has expired, so clients will refuse it");
        }
        Ok(Self { tokens, redis_passwords, identity })
    }

    pub fn tls_acceptor(&self) -> Option<TlsAcceptor> {
        self.identity.as_ref().map(|identity| Arc::clone(&identity.config).into())
    }

    /// A reload may replace a credential. To add or remove one would cut clients off, or open a
    /// listener to everyone, so that takes a restart.
    fn check_successor(&self, new: Self) -> anyhow::Result<Self> {
        let given = |all: &Self| {
            [
                ("--token-file", all.tokens.are_required()),
                ("--redis-password-file", all.redis_passwords.are_required()),
                ("--tls-cert", all.identity.is_some()),
            ]
        };
        match given(self).into_iter().zip(given(&new)).find(|(old, new)| old != new) {
            Some(((flag, _), _)) => bail!("adding or removing {flag} needs a restart"),
            None => Ok(new),
        }
    }
}

const NO_PANIC: &str = "nothing panics under this lock";
