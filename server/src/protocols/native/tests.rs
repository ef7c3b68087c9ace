use std::num::NonZeroU32;

use pith_protocol::{
    Advice, ErrorCode, Generation, Lookup, Purge, PurgeId, PurgeLog, PurgePage, PurgeRecordBuf,
    Purged, RedisKey, Refusal, Reply, Request, Value,
};

use crate::offline::{ConnectionId, OfflineNode};
use crate::testing::{START, Sample, at, connect, decode, encode, setup};

fn start() -> (OfflineNode, ConnectionId, ConnectionId) {
    let mut node = OfflineNode::new(setup()).unwrap();
    let (first, second) = (connect(&mut node), connect(&mut node));
    (node, first, second)
}

/// The replies that come without any waiting must be these, in the order of their requests.
#[track_caller]
fn expect(node: &mut OfflineNode, id: ConnectionId, requests: &[Request<'_>], want: &[Reply<'_>]) {
    node.send(id, &encode(requests));
    let bytes = node.receive(id);
    let mut replies = decode(&bytes);
    replies.sort_by_key(|&(id, _)| id);
    assert_eq!(replies.into_iter().map(|(_, reply)| reply).collect::<Vec<_>>(), want);
}

fn purge_of(sample: &Sample, id: u64) -> PurgeRecordBuf {
    let id = PurgeId { unix_millis: id, random: 0 };
    PurgeRecordBuf::new(id, "me", Purge::Zone(sample.name.as_name()))
}

fn apply(record: &PurgeRecordBuf, wait: bool) -> Request<'_> {
    Request::ApplyPurge { record: record.as_record(), wait }
}

fn generation(node: &OfflineNode) -> Generation {
    node.node.shards.lock(0).generation()
}

fn page<'a>(through: u64, second: u32, records: &[&'a PurgeRecordBuf]) -> Reply<'a> {
    let (through, unix_millis) = (Generation(through), at(second).as_millis() as u64);
    let records = records.iter().map(|record| record.as_record()).collect();
    Reply::Purges(PurgePage { through, latest: through, unix_millis, records })
}

#[tokio::test]
async fn requests_of_every_kind_get_the_same_replies_however_their_bytes_are_cut() {
    let samples: Vec<_> =
        (0..100).map(|number| Sample::new(&format!("n{number}.test"), 60)).collect();
    let key = RedisKey { database: 1, bytes: b"k" };
    let set = Request::SetValue { key, generation: Generation::ANY, expires_at: None, value: b"v" };
    let mut requests: Vec<_> = samples.iter().map(|sample| sample.put(Generation::ANY)).collect();
    requests.extend([set, Request::Ping, Request::GetValue { key, is_copy: false }]);
    requests.extend(samples.iter().map(|sample| sample.get(false)));
    let [whole, pieces @ ..] = [usize::MAX, 1, 61].map(|piece| {
        let (mut node, id, _) = start();
        encode(&requests).chunks(piece).for_each(|piece| node.send(id, piece));
        let bytes = node.receive(id);
        let mut replies: Vec<_> = decode(&bytes).iter().map(|reply| format!("{reply:?}")).collect();
        replies.sort();
        replies
    });
    assert!(whole.len() == requests.len() && pieces.iter().all(|replies| *replies == whole));
}

#[tokio::test]
async fn a_waiter_is_woken_when_the_holder_of_the_lease_goes_away() {
    let ((mut node, holder, waiter), sample) = (start(), Sample::new("a.test", 60));
    let wait = Lookup { advice: Advice::Wait, ..Lookup::miss(generation(&node)) };
    node.send(holder, &encode(&[sample.get(true)]));
    expect(&mut node, waiter, &[sample.get(true)], &[Reply::Lookup(wait)]);
    node.disconnect(holder);
    expect(&mut node, waiter, &[], &[Reply::Wake]);
}

#[tokio::test]
async fn a_store_that_arrives_late_lives_no_longer_than_it_should() {
    let sample = Sample::new("a.test", 60);
    for (sent_at, ttl) in
        [(100, Some(60)), (500, Some(60)), (99, Some(59)), (41, Some(1)), (40, None)]
    {
        let (mut node, id, _) = start();
        node.advance_to(at(100));
        let (key, generation, message) = (sample.key(), Generation::ANY, &sample.message);
        let store = Request::Store { key, generation, as_of: START + sent_at, message };
        let reply = if ttl.is_some() { Reply::Done } else { Reply::Refused(Refusal::ZeroTtl) };
        expect(&mut node, id, &[store], &[reply]);
        assert_eq!(sample.ttl_on(&mut node), ttl, "sent at {sent_at}");
    }
}

#[tokio::test]
async fn a_purge_holds_at_once_and_refuses_only_the_earlier_stores_that_it_covers() {
    let (mut node, id, _) = start();
    let [purged, other] = ["a.test", "b.test"].map(|name| Sample::new(name, 60));
    let (before, record) = (generation(&node), purge_of(&purged, 1));
    expect(
        &mut node,
        id,
        &[purged.put(before), apply(&record, false)],
        &[Reply::Done, Reply::Done],
    );
    assert_eq!(purged.ttl_on(&mut node), None);
    let replies = [Reply::Refused(Refusal::Purged), Reply::Done];
    expect(&mut node, id, &[purged.put(before), other.put(before)], &replies);

    let after = generation(&node);
    expect(&mut node, id, &[purged.put(after), apply(&record, false)], &[Reply::Done, Reply::Done]);
    node.advance_to(at(0));
    assert_eq!([purged.ttl_on(&mut node), other.ttl_on(&mut node)], [Some(60); 2]);
}

#[tokio::test]
async fn an_apply_that_waits_gets_the_count_though_another_client_brought_the_purge() {
    let ((mut node, first, second), sample) = (start(), Sample::new("a.test", 60));
    let (record, counted) = (purge_of(&sample, 1), Reply::Purged(Purged { removed: 1, opaque: 0 }));
    let requests = [sample.put(Generation::ANY), apply(&record, false)];
    expect(&mut node, first, &requests, &[Reply::Done, Reply::Done]);
    expect(&mut node, second, &[apply(&record, true), Request::Ping], &[]);
    node.advance_to(at(0));
    expect(&mut node, second, &[], &[counted.clone(), Reply::Done]);
    expect(&mut node, first, &[apply(&record, true)], &[counted]);
}

#[tokio::test]
async fn a_purge_that_the_log_could_not_order_is_an_error() {
    let ((mut node, id, _), sample) = (start(), Sample::new("a.test", 60));
    let mut full_log = PurgeLog::with_limit(Generation(1), 0);
    [10, 20].iter().for_each(|&id| _ = full_log.insert(purge_of(&sample, id).as_record()));
    let (_, horizon) = full_log.after(Generation::ANY).next().unwrap();
    expect(&mut node, id, &[apply(horizon, false)], &[Reply::Done]);
    let days_ahead = |days: u32| at(days * 86_400).as_millis() as u64;
    for (time, error) in [
        (9, Some(ErrorCode::Failed)),
        (11, None),
        (days_ahead(366), None),
        (days_ahead(367), Some(ErrorCode::BadRequest)),
    ] {
        let bytes = node.exchange(id, &encode(&[apply(&purge_of(&sample, time), true)])).await;
        let code =
            if let Reply::Error { code, .. } = decode(&bytes)[0].1 { Some(code) } else { None };
        assert_eq!(code, error, "{time}");
    }
}

#[tokio::test]
async fn a_follow_waits_for_a_purge_or_a_second_and_holds_nothing_back() {
    let (mut node, follower, purger) = start();
    let (Generation(start), record) = (generation(&node), purge_of(&Sample::new("a.test", 60), 1));
    let follow = |after| Request::FollowPurges { after: Generation(after) };
    expect(&mut node, follower, &[follow(0)], &[page(start, 0, &[])]);
    expect(&mut node, follower, &[follow(start), Request::Ping], &[Reply::Done]);
    node.advance_to(at(1));
    expect(&mut node, follower, &[], &[page(start, 1, &[])]);

    expect(&mut node, follower, &[follow(start)], &[]);
    expect(&mut node, purger, &[apply(&record, false)], &[Reply::Done]);
    let news = [page(start + 1, 1, &[&record])];
    expect(&mut node, follower, &[], &news);
    // A generation from before a restart may lie on either side of the log.
    expect(&mut node, follower, &[follow(1)], &news);
    expect(&mut node, follower, &[follow(u64::MAX)], &news);
}

#[tokio::test]
async fn both_protocols_reach_the_same_redis_entries() {
    let (mut node, native, _) = start();
    let (redis, key) = (node.connect_redis(), RedisKey { database: 2, bytes: b"k" });
    let expires_at = NonZeroU32::new(START + 30);
    let set = Request::SetValue { key, generation: Generation::ANY, expires_at, value: b"v" };
    let (get, delete) = (Request::GetValue { key, is_copy: true }, Request::DeleteValue { key });
    expect(&mut node, native, &[set], &[Reply::Done]);
    assert_eq!(
        node.exchange(redis, b"SELECT 2\nGET k\nTTL k\n").await,
        b"+OK\r\n$1\r\nv\r\n:30\r\n"
    );
    node.advance_to(at(10));
    let value = Value { bytes: &b"v"[..], seconds_left: Some(20) };
    let replies = [Reply::Value(Some(value)), Reply::Deleted { existed: true }, Reply::Value(None)];
    expect(&mut node, native, &[get, delete, get], &replies);
    let stats = node.node.quick_stats();
    assert_eq!([stats.total("hits"), stats.total("misses")], [1, 0], "copies count as neither");

    for key in [RedisKey { database: 16, ..key }, RedisKey { bytes: &[0; 4097], ..key }] {
        let bytes = node.exchange(native, &encode(&[Request::DeleteValue { key }])).await;
        assert!(matches!(
            decode(&bytes)[..],
            [(1, Reply::Error { code: ErrorCode::BadRequest, .. })]
        ));
    }
}

#[tokio::test]
async fn a_restarted_node_keeps_its_name_and_entries_and_has_a_new_incarnation() {
    let ((mut node, id, _), sample) = (start(), Sample::new("a.test", 60));
    expect(&mut node, id, &[sample.put(Generation::ANY)], &[Reply::Done]);
    let restarted = node.restarted(crate::offline::Setup { now: at(10), ..setup() }).unwrap();
    let [before, after] = [node, restarted].map(|mut node| {
        let id = connect(&mut node);
        node.send(id, &encode(&[Request::Describe]));
        let bytes = node.receive(id);
        let [(_, Reply::Node(info))] = decode(&bytes)[..] else { panic!("no description") };
        (info.to_buf(), sample.ttl_on(&mut node))
    });
    assert_ne!(before.0.incarnation, after.0.incarnation);
    assert_eq!((after.0.name.as_deref(), before.1, after.1), (Some("n1"), Some(60), Some(50)));
}
