//! Prints what each node said to a command that goes to all of them.

use std::collections::HashMap;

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

    pub fn name(&self, address: &str) -> Option<&str> {
        self.0.get(address).map(String::as_str)
    }

    /// `pith-0 (10.0.0.1:7484)`, or the address alone.
    pub fn label(&self, address: &str) -> String {
        match self.name(address) {
            Some(name) => format!("{} ({address})", name.escape_debug()),
            None => address.into(),
        }
    }
}

/// For a command that has nothing to say about the tier as a whole.
pub fn no_summary() -> Facts {
    (String::new(), json!({}))
}

/// Prints a [`Report`], and fails with the nodes that it lacks.
pub fn report<T>(
    client: &Client,
    results: &[NodeResult<T>],
    summary: Facts,
    describe: impl Fn(&T) -> Facts,
    output: Output,
    failure: &str,
) -> anyhow::Result<()> {
    let report = Report::of(client, results, summary, describe);
    output.print(&report.text, report.object.clone())?;
    report.check(failure)
}

/// What each node said, then the summary if several did.
pub struct Report {
    pub text: String,
    pub object: Value,
    /// The nodes that did not answer, each with its error.
    missed: Vec<String>,
}

impl Report {
    pub fn of<T>(
        client: &Client,
        results: &[NodeResult<T>],
        (summary, mut object): Facts,
        describe: impl Fn(&T) -> Facts,
    ) -> Self {
        let names = NodeNames::of(client);
        let (mut text, mut nodes, mut missed) = (String::new(), Vec::new(), Vec::new());
        for NodeResult { node, result } in results {
            let label = names.label(node);
            let mut fields = match result.as_ref().map(&describe) {
                Ok((line, fields)) => {
                    text += &format!("{label}: {line}\n");
                    fields
                }
                Err(error) => {
                    missed.push(format!("{label} ({error})"));
                    json!({ "error": error.to_string() })
                }
            };
            fields["node"] = json!(node);
            fields["name"] = json!(names.name(node));
            nodes.push(fields);
        }
        if results.len() - missed.len() > 1 && !summary.is_empty() {
            text += &format!("total: {summary}");
        }
        object["nodes"] = nodes.into();
        Self { text, object, missed }
    }

    /// Fails with the nodes that did not answer, after the words of `failure`.
    pub fn check(&self, failure: &str) -> anyhow::Result<()> {
        ensure!(self.missed.is_empty(), "{failure} {}", self.missed.join(", "));
        Ok(())
    }
}
