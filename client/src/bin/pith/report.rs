//! Prints what each node said to a command that goes to all of them.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::ensure;
use pith_client::{Client, NodeResult};
use serde_json::{Value, json};

use crate::output::Output;

/// The same facts as text, and as the fields of a JSON object.
pub type Facts = (String, Value);

/// The names that nodes have given, by their addresses.
pub struct NodeNames(HashMap<String, String>);

impl NodeNames {
    pub fn of(client: &Client) -> Self {
        let states = client.node_states().into_iter();
        Self(states.filter_map(|node| Some((node.address.to_string(), node.name?))).collect())
    }

    /// `pith-0 (10.0.0.1:7484)`, or the address alone.
    pub fn label(&self, address: &str) -> String {
        match self.0.get(address) {
            Some(name) => format!("{} ({address})", name.escape_debug()),
            None => address.into(),
        }
    }
}

/// For a command that has nothing to say about the tier as a whole.
pub fn no_summary() -> Facts {
    (String::new(), json!({}))
}

/// Prints what each node said, then the summary if several did. Fails with the nodes that did not.
pub fn report<T>(
    client: &Client,
    results: &[NodeResult<T>],
    (summary, mut object): Facts,
    describe: impl Fn(&T) -> Facts,
    output: Output,
    failure: &str,
) -> anyhow::Result<()> {
    let names = NodeNames::of(client);
    let (mut text, mut nodes, mut missed) = (String::new(), Vec::new(), Vec::new());
    for NodeResult { node, result } in results {
        let label = names.label(node);
        let mut fields = match result.as_ref().map(&describe) {
            Ok((line, fields)) => writeln!(text, "{label}: {line}").map(|()| fields)?,
            Err(error) => {
                missed.push(format!("{label} ({error})"));
                json!({ "error": error.to_string() })
            }
        };
        fields["node"] = json!(node);
        fields["name"] = json!(names.0.get(node));
        nodes.push(fields);
    }
    if results.len() - missed.len() > 1 && !summary.is_empty() {
        write!(text, "total: {summary}")?;
    }
    object["nodes"] = nodes.into();
    output.print(&text, object)?;
    ensure!(missed.is_empty(), "{failure} {}", missed.join(", "));
    Ok(())
}
