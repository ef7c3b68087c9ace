//! A client's settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pith_settings::{parse, tls, token_file};
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::error::Error;
use crate::transport::{self, Dialer};

#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// Each is an address or a DNS name, with or without a port. Each address of a name is a node.
    /// One with a `/` is the path of a Unix socket.
    pub servers: Vec<String>,
    /// How many of a name's two homes keep its entries: 1 or 2. 1 unless changed.
    pub copies: usize,
    /// The longest that a call for one entry waits for one node. 100 ms unless changed.
    pub deadline: Duration,
    /// How long `get_or_resolve` waits for its resolver before it gives a stale answer: the client
    /// response timer of RFC 8767. 1.8 s unless changed.
    pub stale_after: Duration,
    /// The longest that a purge or a snapshot may take. 10 minutes unless changed.
    pub job_deadline: Duration,
    /// The most connections to one node. 8 unless changed: many thin ones defeat batching.
    pub connections_per_node: usize,
    /// How often DNS names are resolved again. 30 s unless changed.
    pub resolve_interval: Duration,
    pub token: Option<String>,
    /// Read for each new connection, so that its first token replaces `token` without a restart.
    pub token_file: Option<PathBuf>,
    pub tls: Option<Arc<ClientConfig>>,
    /// Read for each new connection, so that its certificates replace those of `tls` without a restart.
    pub tls_ca_file: Option<PathBuf>,
    /// The name that certificates must have, if not the host in `servers`.
    pub tls_name: Option<ServerName<'static>>,
    /// Who the nodes' logs say made this client's purges.
    pub author: String,
    /// Whether to use the few places that a full node keeps for operators. For short runs only.
    pub is_operator: bool,
    /// Opens the streams to the nodes. TCP and Unix sockets unless changed.
    pub dialer: Dialer,
}

impl Config {
    pub fn new(servers: impl IntoIterator<Item = impl ToString>) -> Self {
        Self {
            servers: servers.into_iter().map(|server| server.to_string()).collect(),
            copies: 1,
            deadline: Duration::from_millis(100),
            stale_after: Duration::from_millis(1800),
            job_deadline: Duration::from_secs(600),
            connections_per_node: 8,
            resolve_interval: Duration::from_secs(30),
            token: None,
            token_file: None,
            tls: None,
            tls_ca_file: None,
            tls_name: None,
            author: default_author(),
            is_operator: false,
            dialer: transport::sockets(),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        match *self {
            Self { copies: 0 | 3.., .. } => {
                Err(Error::config(format!("a name can have 1 or 2 copies, not {}", self.copies)))
            }
            Self { connections_per_node: 0, .. } => {
                Err(Error::config("a client needs at least one connection to each node"))
            }
            _ => Ok(()),
        }
    }

    /// Reads the token and the certificates from their files.
    pub fn secured(self, security: &Security) -> Result<Self, Error> {
        let tls_name = security.tls_name.as_deref().map(parse::host).transpose();
        let tls_name = tls_name.map_err(|error| Error::config(format!("bad TLS name: {error}")))?;
        let (token_file, tls_ca_file) = (security.token_file.clone(), security.tls_ca.clone());
        Ok(Self {
            token: security.token()?,
            token_file,
            tls: security.tls()?,
            tls_ca_file,
            tls_name,
            ..self
        })
    }

    /// A file that is unreadable for the moment leaves the certificates that it first had.
    pub(crate) async fn current_tls(&self) -> Option<Arc<ClientConfig>> {
        let Some(path) = self.tls_ca_file.clone() else { return self.tls.clone() };
        let read = tokio::task::spawn_blocking(move || tls::client_config(&path)).await;
        read.ok().and_then(Result::ok).or_else(|| self.tls.clone())
    }

    /// A file that is unreadable for the moment leaves the token that it first had.
    pub(crate) async fn current_token(&self) -> Option<String> {
        let Some(path) = self.token_file.clone() else { return self.token.clone() };
        let read = tokio::task::spawn_blocking(move || token_file::read(&path)).await;
        read.ok().and_then(|tokens| tokens.ok()?.into_iter().next()).or_else(|| self.token.clone())
    }
}

/// `user@host`, where the user is the one who ran `sudo`, if anyone did.
fn default_author() -> String {
    let user = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    format!("{user}@{}", rustix::system::uname().nodename().to_string_lossy())
}

/// Where a client's credentials are.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(about = None, long_about = None))]
pub struct Security {
    /// A file whose first token is presented to the servers
    #[cfg_attr(
        feature = "clap",
        arg(long, env = "PITH_TOKEN_FILE", value_name = "FILE", global = true)
    )]
    pub token_file: Option<PathBuf>,

    /// Connect over TLS, and trust the certificates in this PEM file
    #[cfg_attr(
        feature = "clap",
        arg(long, env = "PITH_TLS_CA", value_name = "FILE", global = true)
    )]
    pub tls_ca: Option<PathBuf>,

    /// The name that the servers' certificates must have, if not the host that they are reached by
    #[cfg_attr(
        feature = "clap",
        arg(long, env = "PITH_TLS_NAME", value_name = "NAME", global = true)
    )]
    pub tls_name: Option<String>,
}

impl Security {
    pub fn token(&self) -> Result<Option<String>, Error> {
        let tokens =
            self.token_file.as_deref().map(token_file::read).transpose().map_err(Error::config)?;
        Ok(tokens.and_then(|tokens| tokens.into_iter().next()))
    }

    pub fn tls(&self) -> Result<Option<Arc<ClientConfig>>, Error> {
        let Some(path) = &self.tls_ca else {
            return self
                .tls_name
                .as_ref()
                .map_or(Ok(None), |_| Err(Error::config("--tls-name needs --tls-ca")));
        };
        tls::client_config(path).map(Some).map_err(Error::config)
    }
}
