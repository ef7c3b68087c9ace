//! A shard as the cache inside a resolver, which serves stale answers when its upstream is down.
//!
//! ```text
//! cargo run -p pith-cache --example embed
//! ```

use std::error::Error;

use pith_cache::protocol::dns::{Builder, Flags, NameBuf, Parser, Section, rtype};
use pith_cache::protocol::{GetOptions, Key};
use pith_cache::{Caller, Config, Shard};

fn main() -> Result<(), Box<dyn Error>> {
    let mut shard = Shard::new(Config::new(64 << 20))?;
    let name: NameBuf = "www.example.com".parse()?;
    let key = Key::new(name.as_name(), rtype::A);

    // A shard has no clock: pass it Unix seconds, from a clock that never goes backwards.
    for (now, is_upstream_up) in [(0, true), (100, true), (400, false), (500, true)] {
        while shard.upkeep(now) {}
        let upstream = |key: &Key<'_>| is_upstream_up.then(|| fetch(key));
        let (source, response) = resolve(&mut shard, &key, now, upstream).ok_or("no answer")?;
        let ttl = Parser::new().parse(&response)?.records()[0].ttl;
        println!("at {now:3} s: {name} with TTL {ttl:3} from {source}");
    }
    Ok(())
}

/// The response, and where it came from. The caller sets its id.
fn resolve(
    shard: &mut Shard,
    key: &Key<'_>,
    now: u32,
    upstream: impl FnOnce(&Key<'_>) -> Option<Vec<u8>>,
) -> Option<(&'static str, Vec<u8>)> {
    if let Some(hit) = shard.get(key, now) {
        return Some(("the cache", hit.to_vec()));
    }
    let Some(response) = upstream(key) else {
        let options = GetOptions { allow_stale: true, want_lease: false };
        let found = shard.lookup(shard.prepare(key), options, Caller::default(), now);
        return Some(("the cache, stale", found.answer?.to_vec()));
    };
    // The shard applies the rules of caching, so every response can be offered to it.
    if let Err(refusal) = shard.put(key, &response, now) {
        eprintln!("not cached: {refusal}");
    }
    Some(("upstream", response))
}

/// Stands for a query over the network.
fn fetch(key: &Key<'_>) -> Vec<u8> {
    let mut response = Vec::new();
    Builder::new(&mut response, 0, Flags::RESPONSE, key.question)
        .record(Section::Answer, key.question.name, rtype::A, 300, &[192, 0, 2, 1])
        .finish()
        .expect("one record fits");
    response
}
