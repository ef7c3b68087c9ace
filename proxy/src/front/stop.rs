//! Lets the sidecar finish the queries that it has before it exits.

use tokio::sync::watch;

pub struct Stopper(watch::Sender<bool>);

/// Held by each task that the sidecar should wait for.
#[derive(Clone)]
pub struct Stop(watch::Receiver<bool>);

impl Stopper {
    pub fn new() -> Self {
        Self(watch::Sender::new(false))
    }

    pub fn subscribe(&self) -> Stop {
        Stop(self.0.subscribe())
    }

    /// Returns once every [`Stop`] has been dropped.
    pub async fn stop(&self) {
        self.0.send_replace(true);
        self.0.closed().await;
    }
}

impl Stop {
    /// The result of `work`, or `None` if a stop comes first.
    pub async fn unless_requested<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.requested() => None,
            result = work => Some(result),
        }
    }

    pub async fn requested(&mut self) {
        let _ = self.0.wait_for(|&is_requested| is_requested).await;
    }
}
