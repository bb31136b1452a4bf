import { createHash } from 'node:crypto';

// The build bundles `client/` and puts the result here.
declare const CLIENT_SCRIPT: string;
declare const CLIENT_STYLE: string;

const digest = (text: string): string => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;

/** Lets nothing load or run but the page's own script and style. */
export const POLICY: string = `default-src 'none'; script-src ${digest(CLIENT_SCRIPT)}; style-src ${digest(CLIENT_STYLE)}; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'`;

export const PAGE: string = `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>holdfast</title>
<link rel="icon" href="data:,">
<style>${CLIENT_STYLE}</style>
</head>
<body><script>${CLIENT_SCRIPT}</script></body>
</html>`;
