//! Reaches nodes that someone else runs.

use anyhow::{Context, Result, ensure};
use pith_client::Config;
use pith_protocol::route::NodeId;
use pith_settings::parse::Address;

use super::{Control, Protocol, Server, Target};
use crate::dialect::Form;
use crate::driver::Endpoint;
use crate::process;

impl Server {
    /// Every address of each of `servers` is a node. `config` has the token and the TLS settings.
    pub fn reach(servers: &[Address], config: &Config, threads: usize) -> Result<Self> {
        let mut tier = Self::new(Target::Pith, Protocol::Cache(Form::Native), threads);
        tier.has_own_cores = process::cpu_count() > threads;
        for server in servers {
            let name = config.tls_name.as_ref().unwrap_or(&server.host);
            for address in server.look_up().with_context(|| format!("cannot look up {server}"))? {
                if tier.addresses()?.contains(&address) {
                    continue;
                }
                let endpoint = Endpoint {
                    greeting: Some(config.token.clone().unwrap_or_default().into_bytes()),
                    tls: config.tls.clone().map(|tls| (tls, name.clone())),
                    ..Endpoint::native(address)
                };
                let mut control = Control::connect(Target::Pith, &endpoint)?;
                let identity = control.node_name()?.unwrap_or_else(|| address.to_string());
                let node = Some(NodeId::of(&identity));
                let is_unique = tier.endpoints.iter().all(|other| other.node != node);
                ensure!(is_unique, "two nodes have the name {identity:?}; give each its own");
                tier.has_own_cores &= !address.ip().is_loopback();
                tier.controls.push(control);
                tier.endpoints.push(Endpoint { node, ..endpoint });
            }
        }
        Ok(tier)
    }
}
