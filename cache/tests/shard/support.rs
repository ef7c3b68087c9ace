//! Builds responses, and reads hits with an independent library.

use hickory_proto::op::Message;
use hickory_proto::rr::Record;
use pith_cache::protocol::dns::{
    Builder, ClientSubnet, Edns, Flags, Name, NameBuf, Question, Section, rcode, rtype,
};
use pith_cache::protocol::{Generation, GetOptions, Key, Lookup, Purge};
use pith_cache::{Caller, Config, RedisKey, Shard, StoredEntry, Verdict};
use rand::SeedableRng;
pub use rand::rngs::Xoshiro256PlusPlus as Rng;

pub const NOW: u32 = 1_800_000_000;
pub const DAY: u32 = 86_400;
pub const ADDRESS: [u8; 4] = [192, 0, 2, 1];
/// A type for private use, whose data may be anything.
pub const OPAQUE: u16 = 65_280;
pub const STALE: GetOptions = GetOptions { allow_stale: true, want_lease: false };

pub fn rng(seed: u64) -> Rng {
    Rng::seed_from_u64(seed)
}

pub fn config() -> Config {
    Config { secret: 1, ..Config::new(Config::MIN_MEMORY) }
}

pub fn shard() -> Shard {
    Shard::new(config()).unwrap()
}

pub fn roomy_shard() -> Shard {
    Shard::new(Config { memory: 256 << 20, ..config() }).unwrap()
}

/// Leaks its bytes, to spare tests the lifetimes.
pub fn name(text: &str) -> Name<'static> {
    Name::new(text.parse::<NameBuf>().unwrap().as_name().as_bytes().to_vec().leak()).unwrap()
}

pub fn key(text: &str) -> Key<'static> {
    Key::new(name(text), rtype::A)
}

pub fn www() -> Key<'static> {
    key("www.example.com")
}

/// A response to a key, with the key's DO and CD bits.
#[derive(Clone)]
pub struct Response<'a> {
    key: Key<'a>,
    flags: Flags,
    records: Vec<(Section, Name<'a>, u16, u32, Vec<u8>)>,
    options: Vec<u8>,
}

impl<'a> Response<'a> {
    pub fn to(key: Key<'a>) -> Self {
        let flags = Flags::RESPONSE.with(Flags::CD, key.checking_disabled);
        Self { key, flags, records: Vec::new(), options: Vec::new() }
    }

    /// One record of the type asked for, with four bytes of data.
    pub fn plain(key: Key<'a>, ttl: u32) -> Self {
        Self::to(key).answer(ttl, &ADDRESS)
    }

    pub fn flag(self, flag: Flags, set: bool) -> Self {
        Self { flags: self.flags.with(flag, set), ..self }
    }

    pub fn code(self, code: u8) -> Self {
        Self { flags: self.flags.with_rcode(code), ..self }
    }

    pub fn nxdomain(self) -> Self {
        self.code(rcode::NXDOMAIN)
    }

    pub fn record(
        mut self,
        section: Section,
        owner: Name<'a>,
        rtype: u16,
        ttl: u32,
        data: &[u8],
    ) -> Self {
        self.records.push((section, owner, rtype, ttl, data.to_vec()));
        self
    }

    pub fn answer(self, ttl: u32, data: &[u8]) -> Self {
        let question = self.key.question;
        self.record(Section::Answer, question.name, question.qtype, ttl, data)
    }

    pub fn cname(self, ttl: u32, target: &str) -> Self {
        let owner = self.key.question.name;
        self.record(Section::Answer, owner, rtype::CNAME, ttl, name(target).as_bytes())
    }

    pub fn ns(self, ttl: u32) -> Self {
        self.record(
            Section::Authority,
            name("example.com"),
            rtype::NS,
            ttl,
            name("ns.example.com").as_bytes(),
        )
    }

    pub fn soa(self, ttl: u32, minimum: u32) -> Self {
        let times = [2_027_010_100, 7200, 3600, u32::MAX, minimum].map(u32::to_be_bytes);
        let data = [
            name("ns.example.com").as_bytes(),
            name("admin.example.com").as_bytes(),
            times.as_flattened(),
        ];
        self.record(Section::Authority, name("example.com"), rtype::SOA, ttl, &data.concat())
    }

    /// An RRSIG for the question's name and type, whose own TTL is a day.
    pub fn signature(self, section: Section, original_ttl: u32, expires_at: u32) -> Self {
        let Question { name, qtype, .. } = self.key.question;
        let times = [original_ttl, expires_at, NOW - DAY].map(u32::to_be_bytes);
        let data =
            [&qtype.to_be_bytes(), b"\x0D\x03", times.as_flattened(), b"\x12\x34\0", &[9; 64]];
        self.record(section, name, rtype::RRSIG, DAY, &data.concat())
    }

    pub fn option(mut self, code: u16, value: &[u8]) -> Self {
        pith_cache::protocol::dns::option::write(code, value, &mut self.options);
        self
    }

    /// Echoes the key's subnet.
    pub fn scope(mut self, scope: u8) -> Self {
        ClientSubnet { source: self.key.subnet.unwrap(), scope }.write(&mut self.options);
        self
    }

    pub fn wire(&self) -> Vec<u8> {
        let mut wire = Vec::new();
        let mut builder = Builder::new(&mut wire, 0, self.flags, self.key.question);
        for (section, owner, rtype, ttl, data) in &self.records {
            let kind = (*rtype, self.key.question.qclass);
            builder.record_in_class(*section, *owner, kind, *ttl, data);
        }
        if self.key.dnssec_ok || !self.options.is_empty() {
            builder.edns(&Edns::new(self.key.dnssec_ok, &self.options));
        }
        builder.finish().unwrap();
        wire
    }

    #[track_caller]
    pub fn store(&self, shard: &mut Shard, now: u32) {
        shard.put(&self.key, &self.wire(), now).unwrap();
    }
}

/// One record's bytes, with the owner and data exactly as given.
pub fn raw_record(owner: &[u8], rtype: u16, class: u16, ttl: u32, data: &[u8]) -> Vec<u8> {
    let len = data.len() as u16;
    [
        owner,
        &rtype.to_be_bytes(),
        &class.to_be_bytes(),
        &ttl.to_be_bytes(),
        &len.to_be_bytes(),
        data,
    ]
    .concat()
}

pub fn raw_message(key: Key<'_>, counts: [u16; 3], records: &[Vec<u8>]) -> Vec<u8> {
    let mut wire = Response::to(key).wire();
    wire[6..12].copy_from_slice(counts.map(u16::to_be_bytes).as_flattened());
    [wire, records.concat()].concat()
}

#[track_caller]
pub fn judge(wire: &[u8]) -> Message {
    Message::from_vec(wire).unwrap()
}

pub fn records(message: &Message) -> impl Iterator<Item = &Record> {
    [&message.answers, &message.authorities, &message.additionals].into_iter().flatten()
}

pub fn ttls(wire: &[u8]) -> Vec<u32> {
    records(&judge(wire)).map(|record| record.ttl).collect()
}

/// The same question, code and records in the same order. TTLs are not compared.
#[track_caller]
pub fn assert_same_records(hit: &Message, stored: &Message) {
    assert_eq!(hit.queries, stored.queries);
    assert_eq!(hit.metadata.response_code, stored.metadata.response_code);
    assert_eq!(hit.answers, stored.answers);
    assert_eq!(hit.authorities, stored.authorities);
    assert_eq!(hit.additionals, stored.additionals);
}

/// Stores a positive answer with TTLs of 11 s to a day, and judges its hit ten seconds later.
#[track_caller]
pub fn assert_round_trip(shard: &mut Shard, key: Key<'_>, wire: &[u8]) {
    shard.put(&key, wire, NOW).unwrap();
    let hit = shard.get(&key, NOW + 10).unwrap();
    assert_same_records(&judge(hit), &judge(wire));
    assert_eq!(ttls(hit), ttls(wire).iter().map(|ttl| ttl - 10).collect::<Vec<_>>());
    assert_redis_round_trip(shard, wire);
}

#[track_caller]
pub fn assert_redis_round_trip(shard: &mut Shard, value: &[u8]) {
    set_value(shard, b"key", value, NOW + 10);
    assert_eq!(get_value(shard, b"key", NOW + 10).as_deref(), Some(value));
}

pub fn set_value(shard: &mut Shard, key: &[u8], value: &[u8], now: u32) {
    shard
        .redis_set(shard.prepare_redis(&RedisKey::new(0, key)), value, None, Generation::ANY, now)
        .unwrap();
}

pub fn get_value(shard: &mut Shard, key: &[u8], now: u32) -> Option<Vec<u8>> {
    shard.redis_get(shard.prepare_redis(&RedisKey::new(0, key)), now).map(|hit| hit.value.to_vec())
}

/// A message as Unbound stores it.
pub fn with_trailer(message: &[u8], stored_at: u64, expires_at: u64) -> Vec<u8> {
    [message, &stored_at.to_be_bytes(), &expires_at.to_be_bytes()].concat()
}

pub fn lookup<'a>(
    shard: &'a mut Shard,
    key: Key<'_>,
    options: GetOptions,
    now: u32,
) -> Lookup<&'a [u8]> {
    shard.lookup(shard.prepare(&key), options, Caller::default(), now)
}

pub fn scan(shard: &mut Shard, now: u32, mut visit: impl FnMut(StoredEntry<'_>)) {
    let mut cursor = Some(0);
    while let Some(at) = cursor {
        cursor = shard.scan(at, now, |stored| {
            visit(stored);
            Verdict::Keep
        });
    }
}

pub fn settle(shard: &mut Shard, now: u32) {
    assert!((0..1_000_000).any(|_| !shard.upkeep(now)), "upkeep never ends");
}

/// Starts a purge under the next generation, which it returns.
pub fn start_purge<'a>(
    shard: &mut Shard,
    targets: impl IntoIterator<Item = Purge<'a>>,
) -> Generation {
    shard.start_purge(Generation(shard.generation().0 + 1), targets);
    shard.generation()
}
