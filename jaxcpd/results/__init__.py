"""What a fit returns, as plain records."""
