//! Reads the files that the settings name, and refuses what cannot work, before anything is bound or
//! changed. A start, a reload and `--check` all pass through here.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::ensure;
use pith_daemon::Secrets;
use pith_settings::parse::Socket;
use tracing::warn;

use crate::answer::near_cache::NearCache;
use crate::answer::state::Live;
use crate::dnstap;
use crate::front::listen;
use crate::on_purge::OnPurge;
use crate::options::Options;

pub struct Checked {
    pub client: pith_client::Config,
    pub live: Live,
    pub redis_passwords: Secrets,
}

/// `own` is where the sidecar serves DNS, and `earlier` what it has in effect.
pub fn check(
    options: &Options,
    own: &[SocketAddr],
    earlier: Option<&Live>,
) -> anyhow::Result<Checked> {
    ensure!(
        !own.is_empty() || options.redis.redis_listen.is_some(),
        "give --listen or --redis-listen"
    );
    ensure!(own.is_empty() || !options.upstream.is_empty(), "--listen needs an --upstream");
    ensure!(!own.is_empty() || options.upstream.is_empty(), "--upstream needs a --listen");
    listen::refuse_loops(own, &options.upstream)?;
    if let Some(Socket::Unix(path)) = &options.redis.redis_listen {
        let has_directory = path.parent().is_some_and(Path::is_dir);
        ensure!(has_directory, "--redis-listen {path:?} is not in a directory that exists");
    }
    NearCache::check_size(options.near_cache)?;
    options.dnstap.as_ref().map_or(Ok(()), dnstap::check_destination)?;
    options.on_purge.as_deref().map_or(Ok(()), OnPurge::check)?;
    if options.upstream_proxy_protocol && options.view.is_empty() {
        warn!(
            "upstream sees each asker's address and there is no --view, so askers share no answers"
        );
    }
    Ok(Checked {
        client: options.client_config()?,
        live: Live::new(options, earlier)?,
        redis_passwords: options.redis.read_passwords()?,
    })
}
