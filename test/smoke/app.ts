import { App } from 'aws-cdk-lib';
import { smokeStack } from './stack.ts';

const app = new App();
smokeStack(app, app.node.getContext('stack'), app.node.getContext('files'), JSON.parse(app.node.getContext('variant')));
