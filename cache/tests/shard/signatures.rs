//! No entry and no TTL outlasts an RRSIG (RFC 4035, section 5.3.3).

use pith_cache::protocol::Refusal;
use pith_cache::protocol::dns::Section;

use crate::support::*;

fn signed(section: Section, original_ttl: u32, expires_at: u32) -> Response<'static> {
    Response::plain(www(), 3600).signature(section, original_ttl, expires_at)
}

#[test]
fn a_signature_in_any_section_limits_every_ttl() {
    for section in Section::ALL {
        for (original_ttl, left, want) in [(DAY, 3, 3), (60, DAY, 60), (3600, 3600, 3600)] {
            let (mut single, mut batched) = (shard(), shard());
            let wire = signed(section, original_ttl, NOW + left).wire();
            single.put(&www(), &wire, NOW).unwrap();
            // A batch packs ahead, by the time of the call before it.
            batched.upkeep(NOW - 100);
            batched.put_many(&[(www(), &wire)], NOW, Result::unwrap);
            for shard in [&mut single, &mut batched] {
                assert_eq!(shard.get(&www(), NOW).map(ttls), Some(vec![want; 2]));
                assert_eq!(shard.get(&www(), NOW + want), None);
            }
        }
    }
}

#[test]
fn an_expired_signature_is_refused() {
    for expires_at in [NOW, NOW - 1, NOW - 1000 * DAY] {
        let wire = signed(Section::Answer, DAY, expires_at).wire();
        assert_eq!(shard().put(&www(), &wire, NOW), Err(Refusal::ZeroTtl));
    }
}

#[test]
fn a_stale_answer_ends_with_its_signature() {
    let mut shard = shard();
    signed(Section::Answer, 10, NOW + 100).store(&mut shard, NOW);
    for (age, want) in [(10, Some(30)), (70, Some(30)), (71, Some(29)), (99, Some(1)), (100, None)]
    {
        let found = lookup(&mut shard, www(), STALE, NOW + age);
        assert_eq!(
            (found.answer.map(ttls), found.stale),
            (want.map(|ttl| vec![ttl; 2]), want.is_some())
        );
    }
}
