//! Gauges that are read from a report at each scrape, so that what has gone from the report leaves no series behind.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

/// The names that `write` gives get `prefix` and `_` before them.
pub fn registry(prefix: &str, write: impl Fn(&mut Gauges) -> fmt::Result + Send + Sync + 'static) -> Registry {
    let mut registry = Registry::with_prefix(prefix);
    registry.register_collector(Box::new(Writer(write)));
    registry
}

pub struct Gauges<'a>(DescriptorEncoder<'a>);

impl Gauges<'_> {
    pub fn one(&mut self, name: &str, help: &str, value: f64) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    /// A gauge for each value of `label`.
    pub fn by<'v>(
        &mut self,
        label: &str,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (&'v str, f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        values.into_iter().try_for_each(|(text, value)| family.encode_family(&[(label, text)])?.encode_gauge(&value))
    }
}

struct Writer<F>(F);

impl<F> fmt::Debug for Writer<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Writer")
    }
}

impl<F: Fn(&mut Gauges) -> fmt::Result + Send + Sync + 'static> Collector for Writer<F> {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        self.0(&mut Gauges(encoder))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_inside_its_label() {
        let registry = registry("test", |gauges| gauges.by("node", "up", "Up", [("a\"} 2\nb\\", 1.0)]));
        assert!(crate::reply(&registry).body().contains(r#"test_up{node="a\"} 2\nb\\"} 1.0"#));
    }
}
