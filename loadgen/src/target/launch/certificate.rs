//! A throwaway certificate, for a server that is measured over TLS.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use pith_settings::tls;

use crate::driver::Endpoint;

/// File names in the server's working directory.
pub const CHAIN: &str = "cert.pem";
pub const KEY: &str = "key.pem";

const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;

pub fn write(directory: &Path) -> Result<()> {
    let made = rcgen::generate_simple_self_signed([HOST.to_string()])?;
    fs::write(directory.join(CHAIN), made.cert.pem())?;
    Ok(fs::write(directory.join(KEY), made.signing_key.serialize_pem())?)
}

/// The endpoint over TLS, with trust in the directory's certificate.
pub fn trusting(directory: &Path, endpoint: Endpoint) -> Result<Endpoint> {
    let config = tls::client_config(&directory.join(CHAIN))?;
    Ok(Endpoint { tls: Some((config, HOST.into())), ..endpoint })
}
