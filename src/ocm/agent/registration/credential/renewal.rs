//! When to replace a certificate or a token.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

pub struct Renewal {
    /// Random, so that a fleet that joined together does not renew together.
    share_left: f64,
    last: Option<Timestamp>,
}

impl Default for Renewal {
    fn default() -> Self {
        Self { share_left: 0.2 + 0.05 * fastrand::f64(), last: None }
    }
}

impl Renewal {
    pub fn renewed(&mut self) {
        self.last = Some(Timestamp::now());
    }

    /// The time until it is due, but at most five minutes: timers stand still while an edge node sleeps.
    pub fn rest(&self, from: Timestamp, until: Timestamp) -> Duration {
        self.rest_at(Timestamp::now(), from, until).min(Duration::from_mins(5))
    }

    fn rest_at(&self, now: Timestamp, from: Timestamp, until: Timestamp) -> Duration {
        let mut margin = until.duration_since(from).mul_f64(self.share_left);
        if let Some(last) = self.last {
            // Signers backdate, so a short certificate can be due when it arrives. Renewing at once would never end.
            margin = margin.min(until.duration_since(last) / 2);
        }
        (until.duration_since(now) - margin).try_into().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_is_due_with_a_fifth_left_but_never_on_arrival() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let rest =
            |last: Option<i64>, now| Renewal { share_left: 0.2, last: last.map(at) }.rest_at(at(now), at(0), at(1000));
        assert_eq!(rest(None, 100), Duration::from_secs(700));
        assert_eq!(rest(Some(5), 100), Duration::from_secs(700));
        assert_eq!(rest(None, 900), Duration::ZERO);
        assert_eq!(rest(Some(900), 900), Duration::from_secs(50));
        assert_eq!(rest(Some(900), 2000), Duration::ZERO);
    }
}
