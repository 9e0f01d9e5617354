import { render } from 'preact';
import 'uplot/dist/uPlot.min.css';
import { App } from './app.js';
import './styles/theme.css';
import './styles/layout.css';
import './styles/controls.css';
import './styles/content.css';
import './styles/mobile.css';

render(<App />, document.getElementById('app')!);
