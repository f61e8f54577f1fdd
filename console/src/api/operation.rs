//! One table gives both the routes and their OpenAPI description, so that the two cannot drift apart.

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, on};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::Console;
use crate::failure::Failure;

pub struct Api {
    router: Router<Arc<Console>>,
    paths: Value,
    schemas: SchemaGenerator,
}

/// An operation that is being described.
pub struct Operation<'a> {
    description: &'a mut Value,
    schemas: &'a mut SchemaGenerator,
}

impl Api {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }

    pub fn add<H: Handler<T, Arc<Console>>, T: 'static>(
        &mut self,
        method: Method,
        path: &str,
        summary: &str,
        handler: H,
    ) -> Operation<'_> {
        let path = format!("/api/v1{path}");
        let filter = MethodFilter::try_from(method.clone()).expect("a standard method");
        self.router = std::mem::take(&mut self.router).route(&path, on(filter, handler));

        let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameters: Vec<_> = names
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
            .collect();
        let failure = json!({"description": "A failure", "content": json_of::<Failure>(&mut self.schemas)});
        let description = &mut self.paths[&path][method.as_str().to_lowercase()];
        *description = json!({"summary": summary, "parameters": parameters, "responses": {"default": failure}});
        Operation { description, schemas: &mut self.schemas }
    }

    pub fn finish(mut self) -> (Router<Arc<Console>>, Value) {
        let description = json!({
            "openapi": "3.1.0",
            "info": {"title": "Bourse", "version": "1"},
            "security": [{"password": []}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {"password": {"type": "http", "scheme": "bearer"}},
                "schemas": self.schemas.take_definitions(true),
            },
        });
        (self.router, description)
    }
}

impl Operation<'_> {
    /// Each field of `T` is a parameter.
    pub fn query<T: JsonSchema>(self) -> Self {
        let schema = T::json_schema(self.schemas).to_value();
        let required = |name: &String| schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let fields = schema["properties"].as_object().into_iter().flatten();
        let parameters = fields
            .map(|(name, field)| json!({"name": name, "in": "query", "required": required(name), "schema": field}));
        if let Some(all) = self.description["parameters"].as_array_mut() {
            all.extend(parameters);
        }
        self
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        self.description["requestBody"] = json!({"required": true, "content": json_of::<T>(self.schemas)});
        self
    }

    pub fn returns<T: JsonSchema>(self) {
        self.description["responses"]["200"] = json!({"description": "Done", "content": json_of::<T>(self.schemas)});
    }

    pub fn returns_csv(self) {
        self.description["responses"]["200"] = json!({"description": "Done", "content": {"text/csv": {}}});
    }
}

fn json_of<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Value {
    json!({"application/json": {"schema": schemas.subschema_for::<T>()}})
}
