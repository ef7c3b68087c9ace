//! Puts the tier in front of Hickory's resolver.
//!
//! ```text
//! cargo run -p pith-client --example hickory -- 127.0.0.1:7484 127.0.0.1:53 www.example.com
//! ```

use std::net::SocketAddr;

use anyhow::bail;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::{Message, OpCode, Query};
use hickory_resolver::proto::rr::Name;
use hickory_resolver::proto::serialize::binary::BinDecodable;
use pith_client::protocol::dns::{NameBuf, rtype};
use pith_client::protocol::{Key, KeyBuf};
use pith_client::{Client, Config};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [servers, upstream, names @ ..] = &args[..] else {
        bail!("usage: hickory SERVER[,SERVER...] UPSTREAM:PORT NAME...");
    };
    let client = Client::connect(Config::new(servers.split(','))).await?;
    let hickory = resolver(upstream.parse()?)?;

    for name in names {
        let name: NameBuf = name.parse()?;
        let key = Key::new(name.as_name(), rtype::A);
        let answer = client.get_or_resolve(&key, |key| resolve(hickory.clone(), key)).await?;
        let message = Message::from_vec(&answer.message)?;
        println!(";; {name} {}, source: {:?}", message.metadata.response_code, answer.source);
        message.answers.iter().for_each(|record| println!("{record}"));
    }
    client.flush().await;
    Ok(())
}

fn resolver(upstream: SocketAddr) -> anyhow::Result<TokioResolver> {
    let mut server = NameServerConfig::udp_and_tcp(upstream.ip());
    server.connections.iter_mut().for_each(|connection| connection.port = upstream.port());
    let config = ResolverConfig::from_name_servers(vec![server]);
    let mut builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
    // A private cache would hand back the very answer that the tier wants refreshed or has purged.
    builder.options_mut().cache_size = 0;
    Ok(builder.build()?)
}

/// Turns Hickory's result back into a whole response, so that negative answers are shared too.
async fn resolve(hickory: TokioResolver, key: KeyBuf) -> anyhow::Result<Vec<u8>> {
    let question = key.as_key().question;
    let (name, qtype) = (Name::from_bytes(question.name.as_bytes())?, question.qtype.into());
    let mut response = Message::response(0, OpCode::Query);
    response.add_query(Query::query(name.clone(), qtype));
    match hickory.lookup(name, qtype).await {
        Ok(lookup) => response.answers = lookup.answers().to_vec(),
        Err(NetError::Dns(DnsError::NoRecordsFound(negative))) => {
            response.metadata.response_code = negative.response_code;
            response.authorities.extend(negative.soa.map(|soa| soa.into_record_of_rdata()));
        }
        Err(error) => return Err(error.into()),
    }
    Ok(response.to_vec()?)
}
