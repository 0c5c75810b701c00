import { App } from 'aws-cdk-lib';
import { SettingError } from '../lib/core/errors.ts';
import { printable } from '../lib/core/text.ts';
import { chooseStack } from './app/choose-stack.ts';

try {
  chooseStack(new App());
} catch (error) {
  if (!(error instanceof SettingError)) throw error;
  console.error(printable(`idlefence: ${error.message}`));
  // The process must exit at once, or the CDK would still synthesize the half-built app.
  process.exit(2);
}
