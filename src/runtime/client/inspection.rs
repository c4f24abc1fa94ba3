//! What a connection rests on, for those who check it.

use http::{HeaderMap, Method, Uri};

use super::{Call, Client, Connection, Error, Path};

impl Connection {
    pub fn server(&self) -> Uri {
        self.current().server.clone()
    }

    /// As PEM. One that an exec plugin supplies is not seen here.
    pub fn client_certificate(&self) -> Option<Vec<u8>> {
        self.current().credentials.certificate.clone()
    }
}

impl Client {
    /// The headers of the server's reply to a trifling request, whatever its status.
    pub async fn headers(&self) -> Result<HeaderMap, Error> {
        let call = Call { method: Method::GET, path: &Path::root("version"), body: None, is_watch: false };
        Ok(self.send_once(&self.connection.current(), &call, None).await?.into_parts().0.headers)
    }
}
