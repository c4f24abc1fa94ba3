//! Compares this host's clock with a server's `Date` header.

use http::{HeaderMap, header::DATE};
use k8s_openapi::jiff::{Timestamp, fmt::rfc2822::DateTimeParser};

use super::{Finding, Outcome};

const NOTABLE_SECONDS: u64 = 30;
/// Kubernetes backdates a new certificate by this much, and token services allow about as much.
const HARMFUL_SECONDS: u64 = 300;

pub fn date_in(headers: &HeaderMap) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(headers.get(DATE)?.as_bytes()).ok()
}

pub async fn compare(request: impl Future<Output = Outcome<HeaderMap>>) -> Outcome {
    let sent = Timestamp::now();
    let date = date_in(&request.await?).ok_or_else(|| Finding::skipped("the server's reply has no Date"))?;
    Ok(judge(sent.as_second(), Timestamp::now().as_second(), date.as_second()))
}

/// A date between the request and its reply shows no skew, however slow the reply was.
fn judge(sent: i64, received: i64, date: i64) -> Finding {
    let lead = date.max(sent).min(received) - date;
    let (seconds, way) = (lead.unsigned_abs(), if lead > 0 { "ahead of" } else { "behind" });
    let (detail, fix) =
        (format!("this host's clock is {seconds}s {way} the server's"), "synchronise both clocks with NTP");
    match seconds {
        0 => Finding::ok("the clocks agree"),
        1..NOTABLE_SECONDS => Finding::ok(detail),
        NOTABLE_SECONDS..HARMFUL_SECONDS => Finding::warning(detail, fix),
        HARMFUL_SECONDS.. => Finding::failed(detail, fix),
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Status::*, *};

    #[test]
    fn a_slow_reply_is_no_skew() {
        for (date, status) in [(1050, Ok), (971, Ok), (970, Warning), (1130, Warning), (700, Failed), (1400, Failed)] {
            assert_eq!(judge(1000, 1100, date).status, status, "{date}");
        }
    }
}
