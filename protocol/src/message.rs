//! What traders and dispatchers tell each other. Any message may be lost, late or repeated.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "message", rename_all = "snake_case")]
pub enum Message {
    #[serde(other)]
    Unknown,
}
